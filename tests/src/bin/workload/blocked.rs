//! Leaves a thread blocked in each kind of call that signal(7) says can be interrupted. None of
//! them has a reason to return, so the job fails if one does.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::mem::zeroed;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::ptr::{null, null_mut};
use std::time::Duration;
use std::{process, thread};

use anyhow::Result;
use nix::errno::Errno;
use nix::libc::{self, c_long, timespec};
use nix::sys::inotify::{InitFlags, Inotify};
use nix::sys::stat::Mode;
use watchdog_tests::SILENT_MOUNT;

/// A call with a timeout is not restarted, even with no handler.
const LONG: Duration = Duration::from_secs(86_400);
const LONG_SPEC: timespec = timespec { tv_sec: LONG.as_secs() as i64, tv_nsec: 0 };
/// More than a pipe or a socket holds, so that the call has written a part when it blocks.
static MUCH: [u8; 400_000] = [0; 400_000];

/// Sets up what it needs, and then gives the result of one call that is not retried.
type Call = fn() -> Result<c_long>;

const STREAMS: &[(&str, Call)] = &[
    ("read from a pipe", || {
        let (mut reader, _writer) = io::pipe()?;
        Ok(reader.read(&mut [0])? as c_long)
    }),
    ("write to a pipe", || {
        let (_reader, mut writer) = io::pipe()?;
        Ok(writer.write(&MUCH)? as c_long)
    }),
    ("recv", || {
        let (mut own, _peer) = UnixStream::pair()?;
        own.set_read_timeout(Some(LONG))?;
        Ok(own.read(&mut [0])? as c_long)
    }),
    ("send", || {
        let (mut own, _peer) = UnixStream::pair()?;
        own.set_write_timeout(Some(LONG))?;
        Ok(own.write(&MUCH)? as c_long)
    }),
    ("inotify", || Ok(Inotify::init(InitFlags::empty())?.read_events()?.len() as c_long)),
    ("a FUSE request", || Ok(fs::metadata(format!("{SILENT_MOUNT}/object"))?.len() as c_long)),
    ("io_uring_enter", || Ok(io_uring::IoUring::new(1)?.submit_and_wait(1)? as c_long)),
];

#[allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each pointer is null, or is to a local value of the size that the call takes"
)]
const RAW: &[(&str, Call)] = &[
    ("accept", || unsafe {
        let listener = UnixStream::from(std::os::fd::OwnedFd::from(UnixListener::bind("idle")?));
        listener.set_read_timeout(Some(LONG))?;
        checked(libc::accept(listener.as_raw_fd(), null_mut(), null_mut()))
    }),
    ("connect", || unsafe {
        let listener = UnixListener::bind("full")?;
        checked(libc::listen(listener.as_raw_fd(), 0))?;
        let _first = UnixStream::connect("full")?;
        let socket = libc::socket(libc::AF_UNIX, libc::SOCK_STREAM, 0);
        let socket: UnixStream = std::os::fd::FromRawFd::from_raw_fd(socket);
        socket.set_write_timeout(Some(LONG))?;
        let mut address = libc::sockaddr_un { sun_family: libc::AF_UNIX as u16, ..zeroed() };
        address.sun_path[..4].copy_from_slice(&b"full".map(|byte| byte as libc::c_char));
        let size = size_of_val(&address) as u32;
        checked(libc::connect(socket.as_raw_fd(), (&raw const address).cast(), size))
    }),
    ("open of a FIFO", || unsafe {
        nix::unistd::mkfifo("fifo", Mode::S_IRWXU)?;
        checked(libc::open(c"fifo".as_ptr(), libc::O_RDONLY))
    }),
    ("flock", || unsafe {
        let (first, second) = (File::create("locked")?, File::create("locked")?);
        first.lock()?;
        checked(libc::flock(second.as_raw_fd(), libc::LOCK_EX))
    }),
    ("waitpid", || unsafe {
        let mut child = process::Command::new("cat").stdin(process::Stdio::piped()).spawn()?;
        let result = checked(libc::waitpid(child.id() as i32, null_mut(), libc::WUNTRACED));
        child.kill().map_err(Into::into).and(result)
    }),
    ("epoll_wait", || unsafe {
        checked(libc::epoll_wait(libc::epoll_create1(0), &mut zeroed(), 1, -1))
    }),
    ("poll", || unsafe { checked(libc::poll(null_mut(), 0, -1)) }),
    ("select", || unsafe {
        checked(libc::select(0, null_mut(), null_mut(), null_mut(), null_mut()))
    }),
    ("pause", || unsafe { checked(libc::pause()) }),
    ("sigsuspend", || unsafe { checked(libc::sigsuspend(&zeroed())) }),
    ("sigtimedwait", || unsafe { checked(libc::sigtimedwait(&zeroed(), null_mut(), &LONG_SPEC)) }),
    ("nanosleep", || unsafe { checked(libc::nanosleep(&LONG_SPEC, null_mut())) }),
    ("futex", || unsafe {
        let word = 0_u32;
        checked(libc::syscall(libc::SYS_futex, &word, libc::FUTEX_WAIT, 0, &LONG_SPEC))
    }),
    ("semop", || unsafe {
        let mut take = libc::sembuf { sem_num: 0, sem_op: -1, sem_flg: 0 };
        checked(libc::semop(libc::semget(libc::IPC_PRIVATE, 1, 0o600), &mut take, 1))
    }),
    ("msgrcv", || unsafe {
        let (queue, mut kind) = (libc::msgget(libc::IPC_PRIVATE, 0o600), 0_i64);
        checked(libc::msgrcv(queue, (&raw mut kind).cast(), 0, 0, 0) as c_long)
    }),
    ("mq_receive", || unsafe {
        let flags = libc::O_CREAT | libc::O_RDONLY;
        let queue = libc::mq_open(c"/blocked".as_ptr(), flags, 0o600, null::<libc::mq_attr>());
        let mut message = [0; 8192];
        checked(libc::mq_receive(queue, message.as_mut_ptr(), message.len(), null_mut()) as c_long)
    }),
    ("io_getevents", || unsafe {
        let (mut context, mut event) = (0_u64, [0_u64; 4]);
        checked(libc::syscall(libc::SYS_io_setup, 1, &mut context))?;
        checked(libc::syscall(libc::SYS_io_getevents, context, 1, 1, &mut event, &LONG_SPEC))
    }),
];

fn checked(result: impl Into<c_long>) -> Result<c_long> {
    Ok(Errno::result(result.into())?)
}

pub fn start_threads() -> Result<()> {
    for &(name, call) in STREAMS.iter().chain(RAW) {
        thread::Builder::new().spawn(move || {
            let outcome = call().map_err(|error| error.to_string());
            eprintln!("{name} returned {outcome:?}");
            process::exit(1)
        })?;
    }
    // They have all blocked by then.
    thread::sleep(Duration::from_secs(2));
    Ok(())
}
