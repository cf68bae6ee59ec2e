//! Boots a guest under QEMU and collects what it says.

use std::fmt;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use tempfile::TempDir;
use xshell::cmd;

use crate::host::{Host, announce};
use crate::images::Root;
use crate::kernels::Kernel;
use crate::{apptainer, build, packages, qemu, setup};

const MIB: u64 = 1 << 20;
const PAYLOAD_SIGNATURE: u32 = 0x5761_7463;
/// The guest's init prints this first.
const STARTED: &str = "guest: started";
const TIME_TO_INIT: Duration = Duration::from_mins(2);
/// The guest's init prints this last, if its task succeeded.
const SUCCESS: &str = "guest: finished";
const KERNEL_FAULTS: [&str; 3] = ["BUG:", "Oops", "Kernel panic"];
/// Enough for the call trace.
const LINES_OF_A_FAULT: usize = 40;
/// Empty disks by serial number, with their sizes in MiB.
const BLANK_DISKS: [(&str, u64); 5] =
    [("execute", 1024), ("execute2", 1024), ("data", 8192), ("swap", 2048), ("logs", 256)];

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Filesystem {
    Ext4,
    Xfs,
    Btrfs,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Guest {
    pub kernel: Kernel,
    pub root: Root,
    pub filesystem: Filesystem,
    pub has_systemd: bool,
    pub cpus: u32,
    pub memory_gib: u32,
    /// Each has half of the memory.
    pub has_two_numa_nodes: bool,
    /// Its clock advances by a nanosecond for each instruction. That takes a single CPU.
    pub counts_instructions: bool,
}

impl Guest {
    pub const REFERENCE: Self = Self {
        kernel: Kernel::V6_12,
        root: Root::Condor25,
        filesystem: Filesystem::Xfs,
        has_systemd: false,
        cpus: 2,
        memory_gib: 2,
        has_two_numa_nodes: false,
        counts_instructions: false,
    };

    pub fn fetch_images(self, host: &Host) -> Result<()> {
        self.kernel.fetch(host)?;
        self.root.fetch(host)
    }
}

impl fmt::Display for Guest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [kernel, filesystem, root] =
            [name(&self.kernel), name(&self.filesystem), name(&self.root)];
        let init = if self.has_systemd { "-systemd" } else { "" };
        let cpus = if self.cpus > Self::REFERENCE.cpus {
            format!("-{}cpus", self.cpus)
        } else {
            "".into()
        };
        let numa = if self.has_two_numa_nodes { "-numa" } else { "" };
        write!(f, "{kernel}-{filesystem}-condor{root}{init}{cpus}{numa}")
    }
}

pub fn name(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

/// The programs that go into every guest: the product, the scenarios and their workloads.
pub struct Payload {
    programs: TempDir,
}

impl Payload {
    pub fn build(host: &Host, product: Option<PathBuf>) -> Result<Self> {
        let product = product.map_or_else(|| build::dist(host), Ok)?;
        let tests = build::static_binaries(host, "watchdog-tests")?;
        let shell = host.shell()?;
        let programs = tempfile::tempdir_in(host.target())?;
        shell.copy_file(product, programs.path().join("condor-watchdog"))?;
        for program in [tests.join("guest"), tests.join("workload")] {
            shell.copy_file(program, programs.path())?;
        }
        Ok(Self { programs })
    }

    /// Also fetches all else that this guest needs.
    pub fn for_guest(host: &Host, guest: Guest, product: Option<PathBuf>) -> Result<Self> {
        setup::guest_tools(host)?;
        guest.fetch_images(host)?;
        let payload = Self::build(host, product)?;
        if guest.has_systemd {
            payload.add_packages(host)?;
        }
        Ok(payload)
    }

    pub fn add_packages(&self, host: &Host) -> Result<()> {
        packages::build(host, &self.program("condor-watchdog"), self.programs.path()).map(drop)
    }

    /// Its name keeps it out of `*.deb`.
    pub fn add_last_release(&self, host: &Host) -> Result<()> {
        fs::copy(packages::last_release(host)?, self.program("last-release.package"))?;
        Ok(())
    }

    pub fn program(&self, name: &str) -> PathBuf {
        self.programs.path().join(name)
    }

    /// Runs `guest <task>` in a new guest, and returns whether it succeeded.
    pub fn run(
        &self,
        host: &Host,
        guest: Guest,
        task: &[&str],
        limit: Duration,
        logs: &Path,
        mut on_line: impl FnMut(&str),
    ) -> Result<bool> {
        let shell = host.shell()?;
        shell.remove_path(logs)?;
        let console = shell.create_dir(logs)?.join("console.log");
        let disks = self.disks(host, guest, task)?;
        let boot = || Qemu::start(host, guest, disks.path(), limit, &console);
        let mut qemu = boot()?;
        // On a busy host, an emulated CPU can lose its timer at boot, and QEMU can abort there.
        // Nothing of ours has run yet.
        if qemu.lines.recv_timeout(TIME_TO_INIT).is_err() {
            announce(format!("The kernel of {guest} has not reached init; booting it again"));
            let pid = qemu.process.id().to_string();
            cmd!(shell, "sh -c 'kill $0' {pid}").quiet().run()?;
            qemu.process.wait()?;
            qemu = boot()?;
        }
        let mut succeeded = false;
        for line in qemu.lines {
            match line.as_str() {
                STARTED => {}
                SUCCESS => succeeded = true,
                line => on_line(line),
            }
        }
        let status = qemu.process.wait()?;
        let archive = disks.path().join("logs");
        cmd!(shell, "tar --extract --file {archive} --directory {logs}").quiet().run()?;
        let console = String::from_utf8_lossy(&fs::read(&console)?).into_owned();
        let is_fault = |line: &&str| KERNEL_FAULTS.iter().any(|fault| line.contains(fault));
        let mut fault = console.lines().skip_while(|line| !is_fault(line)).peekable();
        if fault.peek().is_some() {
            on_line("the guest's kernel reported a fault:");
            fault.take(LINES_OF_A_FAULT).for_each(on_line);
            return Ok(false);
        }
        if !status.success() {
            on_line(&format!("QEMU failed, or ran past its {} s ({status})", limit.as_secs()));
        }
        Ok(succeeded && status.success())
    }

    pub fn shell(&self, host: &Host, guest: Guest) -> Result<()> {
        let disks = self.disks(host, guest, &["shell"])?;
        announce(format!("Booting {guest}. Leave the shell to power it off."));
        let qemu = qemu::command_line(host);
        let status = Command::new(&qemu[0])
            .args(&qemu[1..])
            .args(qemu_arguments(host, guest, disks.path())?)
            .args(["-serial", "null", "-chardev", "stdio,id=shell,signal=off"])
            .args(["-serial", "chardev:shell"])
            .status()?;
        ensure!(status.success(), "QEMU failed ({status})");
        Ok(())
    }

    fn disks(&self, host: &Host, guest: Guest, task: &[&str]) -> Result<TempDir> {
        let shell = host.shell()?;
        let disks = tempfile::tempdir_in(host.target())?;
        for (serial, size) in BLANK_DISKS {
            File::create(disks.path().join(serial))?.set_len(size * MIB)?;
        }
        let tree = disks.path().join("tree");
        for mount_point in ["dev", "sys", "root"] {
            shell.create_dir(tree.join(mount_point))?;
        }
        for program in shell.read_dir(self.programs.path())? {
            shell.copy_file(program, &tree)?;
        }
        let init = if guest.has_systemd { "--systemd " } else { "" };
        let arguments =
            format!("{init}--filesystem {} {}", name(&guest.filesystem), task.join(" "));
        shell.write_file(tree.join("arguments"), arguments)?;
        let (image, offset) = (disks.path().join("payload"), MIB.to_string());
        cmd!(shell, "mke2fs -q -t ext4 -d {tree} -E offset={offset} {image} 127M")
            .quiet()
            .ignore_stdout()
            .run()?;
        write_partition_table(&image, 127 * MIB)?;
        let early = guest.kernel.directory(host).join("early");
        if early.exists() {
            self.initramfs(host, &early, disks.path())?;
        }
        Ok(disks)
    }

    /// Its init loads the `early` modules, and then goes on from the payload's disk.
    fn initramfs(&self, host: &Host, early: &Path, disks: &Path) -> Result<()> {
        let shell = host.shell()?;
        shell.change_dir(shell.create_dir(disks.join("initramfs"))?);
        shell.copy_file(self.program("guest"), "init")?;
        cmd!(shell, "cp -r {early} early").quiet().run()?;
        let files = cmd!(shell, "find .").quiet().read()?;
        Ok(cmd!(shell, "cpio --create --quiet --format newc --file ../initrd")
            .stdin(files)
            .quiet()
            .run()?)
    }
}

/// A running guest, and the lines that it prints.
struct Qemu {
    process: Child,
    lines: Receiver<String>,
}

impl Qemu {
    fn start(
        host: &Host,
        guest: Guest,
        disks: &Path,
        limit: Duration,
        console: &Path,
    ) -> Result<Self> {
        let mut process = Command::new("timeout")
            .args(["--foreground", &limit.as_secs().to_string()])
            .args(qemu::command_line(host))
            .args(qemu_arguments(host, guest, disks)?)
            .args(["-serial", &format!("file:{}", console.display()), "-serial", "stdio"])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .context("starting QEMU")?;
        let output = BufReader::new(process.stdout.take().context("QEMU's output")?);
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            let mut lines = output.split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).trim_end().into()))
        });
        Ok(Self { process, lines })
    }
}

/// NVMe disks are numbered in no fixed order, so the kernel finds its root by partition id.
fn write_partition_table(image: &Path, size: u64) -> Result<()> {
    let sectors = |bytes: u64| ((bytes / 512) as u32).to_le_bytes();
    let image = File::options().write(true).open(image)?;
    image.write_all_at(&PAYLOAD_SIGNATURE.to_le_bytes(), 440)?;
    image.write_all_at(&[[0; 4], [0x83, 0, 0, 0], sectors(MIB), sectors(size)].concat(), 446)?;
    Ok(image.write_all_at(&[0x55, 0xaa], 510)?)
}

fn qemu_arguments(host: &Host, guest: Guest, disks: &Path) -> Result<Vec<String>> {
    let kernel = guest.kernel.directory(host);
    let image = kernel.join("vmlinuz");
    // A site's kernel may have it off by default.
    let psi = if guest.kernel == Kernel::Given { " psi=1" } else { "" };
    let fixed = "-nodefaults -nic none -display none -no-reboot";
    let accelerator = if guest.counts_instructions {
        "-accel tcg -cpu qemu64 -icount shift=0,sleep=off"
    } else {
        qemu::accelerator(host, &image)?
    };
    let mut arguments: Vec<String> =
        fixed.split(' ').chain(accelerator.split(' ')).map(str::to_owned).collect();
    arguments.extend([
        "-m".into(),
        format!("{}G", guest.memory_gib),
        "-smp".into(),
        guest.cpus.to_string(),
        "-kernel".into(),
        image.display().to_string(),
        "-append".into(),
        format!(
            "root=PARTUUID={PAYLOAD_SIGNATURE:08x}-01 rootwait init=/guest console=ttyS0 \
             panic=-1 softlockup_panic=1 mitigations=off init_on_alloc=0 no_timer_check loglevel=5{psi}"
        ),
    ]);
    for node in (0..2).filter(|_| guest.has_two_numa_nodes) {
        let size = guest.memory_gib * 512;
        let options = format!(
            "-object memory-backend-ram,id=ram{node},size={size}M \
             -numa node,memdev=ram{node},cpus={node}"
        );
        arguments.extend(options.split(' ').map(str::to_owned));
    }
    if disks.join("initrd").exists() {
        arguments.extend(["-initrd".into(), disks.join("initrd").display().to_string()]);
    }
    let cached = [("root", guest.root.image(host)), ("modules", kernel.join("modules.img"))];
    let own = BLANK_DISKS.iter().map(|(serial, _)| *serial).chain(["payload"]);
    let apptainer = Some(("apptainer", apptainer::image(host))).filter(|(_, image)| image.exists());
    let cached = cached.into_iter().chain(apptainer).map(|(serial, image)| (serial, image, "on"));
    for (serial, image, snapshot) in cached.chain(own.map(|s| (s, disks.join(s), "off"))) {
        let image = image.display();
        arguments.extend([
            "-drive".into(),
            format!("if=none,id={serial},file={image},format=raw,cache=unsafe,snapshot={snapshot}"),
            "-device".into(),
            format!("nvme,drive={serial},serial={serial}"),
        ]);
    }
    Ok(arguments)
}
