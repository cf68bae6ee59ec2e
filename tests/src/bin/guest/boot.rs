//! Gets from a bare kernel to a Debian root with the product in it, and shuts down again.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::kmod::{ModuleInitFlags, finit_module};
use nix::mount::{MsFlags, mount};
use nix::sys::reboot::{RebootMode, reboot};
use nix::sys::termios::tcdrain;
use nix::sys::wait::{WaitStatus, wait};
use nix::unistd::{self, ForkResult};

use crate::machine::{Machine, sh};

/// The kernel's messages go to the first serial port, and ours to this one.
const TERMINAL: &str = "/dev/ttyS1";

/// Only an initramfs has this directory.
pub const EARLY_MODULES: &str = "/early";

pub fn disk(serial: &str) -> Result<PathBuf> {
    let is_it = |entry: &fs::DirEntry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        fs::read_to_string(entry.path().join("device/serial")).is_ok_and(|it| it.trim() == serial)
            && PathBuf::from("/dev").join(name).exists()
    };
    // The kernel may still be probing.
    for _ in 0..600 {
        if let Some(entry) = fs::read_dir("/sys/block")?.flatten().find(is_it) {
            return Ok(PathBuf::from("/dev").join(entry.file_name()));
        }
        thread::sleep(Duration::from_millis(50));
    }
    bail!("the guest has no disk {serial}")
}

fn mount_virtual(kind: &str, at: &str, options: &str) -> Result<()> {
    if !fs::exists(at)? {
        fs::create_dir_all(at)?;
    }
    mount(Some(kind), at, Some(kind), MsFlags::empty(), Some(options))
        .with_context(|| format!("mounting {at}"))
}

fn mount_disk(serial: &str, at: &str) -> Result<()> {
    Ok(mount(Some(&disk(serial)?), at, Some("ext4"), MsFlags::MS_NOATIME, None::<&str>)?)
}

/// For a kernel whose disk driver is a module. It leaves things as a kernel with no initramfs does.
pub fn leave_the_initramfs() -> Result<()> {
    let mut modules =
        fs::read_dir(EARLY_MODULES)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    modules.sort();
    for module in modules {
        match finit_module(File::open(&module)?, c"", ModuleInitFlags::empty()) {
            // That is a variant for another processor.
            Ok(()) | Err(Errno::ENODEV) => {}
            Err(error) => bail!("loading {}: {error}", module.display()),
        }
    }
    mount_virtual("devtmpfs", "/dev", "")?;
    mount_virtual("sysfs", "/sys", "")?;
    let partition = PathBuf::from(format!("{}p1", disk("payload")?.display()));
    while !partition.exists() {
        thread::sleep(Duration::from_millis(50));
    }
    fs::create_dir("/payload")?;
    mount(Some(&partition), "/payload", Some("ext4"), MsFlags::MS_RDONLY, None::<&str>)?;
    env::set_current_dir("/payload")?;
    mount(Some("."), "/", None::<&str>, MsFlags::MS_MOVE, None::<&str>)?;
    unistd::chroot(".")?;
    bail!(Command::new("/guest").exec())
}

pub fn start(with_systemd: bool) -> Result<()> {
    mount_virtual("devtmpfs", "/dev", "")?;
    mount_virtual("sysfs", "/sys", "")?;
    let terminal = File::options().read(true).write(true).open(TERMINAL)?;
    unistd::dup2_stdin(&terminal)?;
    unistd::dup2_stdout(&terminal)?;
    unistd::dup2_stderr(&terminal)?;
    println!("guest: started");
    mount_disk("root", "/root")?;
    unistd::pivot_root("/root", "/root/mnt")?;
    env::set_current_dir("/")?;
    for (kind, at, options) in [
        ("devtmpfs", "/dev", ""),
        ("proc", "/proc", ""),
        ("sysfs", "/sys", ""),
        ("cgroup2", "/sys/fs/cgroup", ""),
        ("tracefs", "/sys/kernel/tracing", ""),
        ("securityfs", "/sys/kernel/security", ""),
        ("devpts", "/dev/pts", ""),
        ("tmpfs", "/dev/shm", "size=4G"),
        ("tmpfs", "/run", "mode=755"),
    ] {
        mount_virtual(kind, at, options)?;
    }
    fs::create_dir_all("/lib/modules")?;
    mount_disk("modules", "/lib/modules")?;
    symlink("/proc/self/fd", "/dev/fd")?;
    for (number, name) in ["stdin", "stdout", "stderr"].into_iter().enumerate() {
        symlink(format!("/proc/self/fd/{number}"), format!("/dev/{name}"))?;
    }
    // Under systemd, the product comes from its packages.
    for program in ["workload"].into_iter().chain((!with_systemd).then_some("condor-watchdog")) {
        symlink(format!("/mnt/{program}"), format!("/usr/local/bin/{program}"))?;
    }
    unistd::sethostname("node")?;
    Ok(fs::write("/etc/hosts", "127.0.0.1 node localhost\n")?)
}

/// The task runs in a child, so that this process is free to reap orphans, or to become systemd.
pub fn run_and_power_off(with_systemd: bool, task: impl FnOnce() -> Result<()>) -> Result<()> {
    // SAFETY: there is no other thread.
    let ForkResult::Parent { child } = (unsafe { unistd::fork() })? else {
        let outcome = task().inspect_err(|error| println!("guest: {error:#}"));
        if with_systemd {
            power_off(outcome.is_ok())?;
        }
        std::process::exit(outcome.is_err().into());
    };
    if with_systemd {
        fs::write("/etc/hostname", "node\n")?;
        // Without one, systemd would ask the questions of a first boot.
        fs::write("/etc/machine-id", format!("{:032x}\n", 1))?;
        bail!(Command::new("/usr/lib/systemd/systemd").arg("--unit=basic.target").exec());
    }
    fs::write("/proc/self/oom_score_adj", "-1000")?;
    let status = std::iter::repeat_with(wait).flatten().find(|status| status.pid() == Some(child));
    power_off(status == Some(WaitStatus::Exited(child, 0)))
}

fn power_off(has_succeeded: bool) -> Result<()> {
    // The end of a shell hangs the terminal up.
    let mut terminal = File::options().write(true).open(TERMINAL)?;
    if has_succeeded {
        writeln!(terminal, "guest: finished")?;
    }
    tcdrain(terminal)?;
    match reboot(RebootMode::RB_POWER_OFF)? {}
}

pub fn shell(machine: &mut Machine) -> Result<()> {
    machine.format_execute("")?;
    machine.configure_pool("")?;
    sh("stty sane")?;
    println!("Try: condor_master; condor-watchdog run & su - alice");
    let take_terminal = || {
        unistd::setsid()?;
        File::options().read(true).write(true).open(TERMINAL).map(drop)
    };
    let mut shell = Command::new("bash");
    // SAFETY: the closure only makes system calls.
    unsafe { shell.arg("-l").env("HOME", "/root").pre_exec(take_terminal) }.status()?;
    Ok(())
}
