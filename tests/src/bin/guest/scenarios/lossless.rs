//! A job that is paused and not condemned can notice nothing but time.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::libc::EINTR;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use watchdog_tests::SILENT_MOUNT;

use super::Scenario;
use super::pausing::{BALLAST, leave_free};
use super::unseen::{self, PAUSES, no_stop_was_sent, pause_all};
use crate::harm::NO_HARM;
use crate::machine::{EXECUTE, Machine, sh};
use crate::stage::Spec;

pub const ALL: &[Scenario] = &[
    ("lossless_for_python_in_a_pipe", NO_HARM, python_in_a_pipe),
    ("lossless_for_a_large_write_at_the_floor", NO_HARM, large_write),
    ("lossless_for_every_blocked_call_in_100_pauses", NO_HARM, every_blocked_call),
];

/// Unbuffered, Python drops the rest of a short write without a word.
const PRINTS_INTO_A_SLOW_READER: &str = r#"
    python3 -u -c 'for _ in range(100): print("x" * 399_999)' | python3 -u -c '
import os, time
while data := os.read(0, 65536):
    os.write(1, data)
    time.sleep(0.01)' > output
    exec workload work"#;

fn python_in_a_pipe(machine: &mut Machine) -> Result<()> {
    let mut stage = unseen::stage(machine)?;
    let job = stage.start(&Spec::shell("job", PRINTS_INTO_A_SLOW_READER))?;
    let arrived = || fs::metadata(format!("{EXECUTE}/job/output")).map_or(0, |file| file.len());
    job.go();
    stage.while_running(&job, "prints", || arrived() > 1_000_000)?;
    leave_free(&stage, 10)?;
    stage.while_running(&job, "is paused", || job.is_paused())?;
    let before = arrived();
    stage.pass(Duration::from_secs(8))?;
    stage.note(format!("crept {} KiB in 8 s", (arrived() - before) >> 10));
    fs::remove_file(BALLAST)?;
    stage.while_running(&job, "has printed it all", || job.rounds() > 0)?;
    ensure!(arrived() == 40_000_000, "only {} bytes have arrived", arrived());
    stage.finishes(&job)?;
    no_stop_was_sent(&stage)
}

fn large_write(machine: &mut Machine) -> Result<()> {
    let mut stage = unseen::stage(machine)?;
    let job = stage.start(&Spec::new("job", "wait pwrite-at-once:4 work-appending"))?;
    leave_free(&stage, 12)?;
    stage.pass(Duration::from_secs(1))?;
    job.go();
    stage.while_running(&job, "is paused", || job.is_paused())?;
    fs::remove_file(BALLAST)?;
    stage.finishes(&job)?;
    no_stop_was_sent(&stage)
}

/// The job fails as soon as any of its calls returns.
fn every_blocked_call(machine: &mut Machine) -> Result<()> {
    let mut stage = unseen::stage(machine)?;
    let server = SilentServer::mount()?;
    let jobs = [stage.start(&Spec::new("job", "block-in-every-call work-appending"))?];
    stage.until("the server has its request", |_| Ok(server.counts.requests.load(Relaxed) > 0))?;
    (0..PAUSES).try_for_each(|_| pause_all(&mut stage, &jobs, Duration::ZERO))?;

    let ([job], interrupts) = (jobs, server.counts.interrupts.load(Relaxed));
    ensure!(interrupts == 0, "its FUSE request was interrupted");
    ensure!(job.pauses() >= PAUSES, "it was paused only {} times", job.pauses());
    ensure!(job.resumptions() == 0, "it was sent SIGCONT");
    stage.finishes(&job)?;
    no_stop_was_sent(&stage)
}

/// A FUSE filesystem that answers a request only once that is interrupted, as CVMFS does while it
/// waits for a download.
struct SilentServer {
    counts: Arc<Counts>,
}

#[derive(Default)]
struct Counts {
    requests: AtomicU64,
    interrupts: AtomicU64,
}

impl SilentServer {
    fn mount() -> Result<Self> {
        sh(&format!("modprobe fuse; mkdir -p {SILENT_MOUNT}"))?;
        let device = File::options().read(true).write(true).open("/dev/fuse")?;
        let options =
            format!("fd={},rootmode=40000,user_id=0,group_id=0,allow_other", device.as_raw_fd());
        mount(Some("silent"), SILENT_MOUNT, Some("fuse"), MsFlags::empty(), Some(&*options))?;
        let counts = Arc::<Counts>::default();
        let shared = counts.clone();
        thread::spawn(move || serve(device, &shared));
        Ok(Self { counts })
    }
}

impl Drop for SilentServer {
    fn drop(&mut self) {
        let _ = umount2(SILENT_MOUNT, MntFlags::MNT_FORCE | MntFlags::MNT_DETACH);
    }
}

/// Ends with the mount. The layouts are those of `linux/fuse.h`.
fn serve(mut device: File, counts: &Counts) -> Result<()> {
    const INIT: u32 = 26;
    const INTERRUPT: u32 = 36;
    const HEADER: usize = 40;
    let mut request = vec![0; 1 << 20];
    loop {
        ensure!(device.read(&mut request)? >= HEADER);
        let (id, error, body) = match u32::from_ne_bytes(request[4..8].try_into()?) {
            // Version 7.22, with no features, and writes of a page.
            INIT => (&request[8..16], 0, [7, 22, 0, 0, 0, 4096].map(u32::to_ne_bytes).concat()),
            INTERRUPT => {
                counts.interrupts.fetch_add(1, Relaxed);
                (&request[HEADER..HEADER + 8], -EINTR, Vec::new())
            }
            _ => {
                counts.requests.fetch_add(1, Relaxed);
                continue;
            }
        };
        let length = 16 + body.len() as u32;
        device.write_all(&[&length.to_ne_bytes(), &error.to_ne_bytes(), id, &body].concat())?;
    }
}
