//! Examines the node's partitions and memory, and what its slots promise of them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Findings;
use crate::config::Config;
use crate::measure::{filesystem, node_memory, shared_memory};
use crate::model::{Bytes, Census, Filesystem, Finding, Provision};

/// Returns each filesystem that has room for a trial, once.
pub fn partitions(
    execute: &[PathBuf],
    config: &Config,
    findings: &mut Findings,
) -> Vec<Filesystem> {
    let mut found: Vec<Filesystem> = Vec::new();
    for directory in execute {
        let examined = partition(directory, config, findings);
        if let Some(filesystem) = findings.unless_failed(examined).flatten()
            && found.iter().all(|known| known.device != filesystem.device)
        {
            found.push(filesystem);
        }
    }
    found
}

fn partition(path: &Path, config: &Config, findings: &mut Findings) -> Result<Option<Filesystem>> {
    let filesystem = filesystem::holding(path)?;
    let space = filesystem::space(&filesystem)?.bytes;
    let reserve = config.disk.reserve_of(Bytes(space.total), node_memory::cpus())?;
    let (shown, free, total) = (path.display(), Bytes(space.free), Bytes(space.total));
    let what = format!("{shown} has {free} free of {total}; its reserve is {}.", Bytes(reserve.0));
    if reserve.is_reached(space.free) {
        let what = format!("{what} That leaves no room to try the probes there.");
        findings.add(Finding::error(what, "Make room, and check again.".into()));
        return Ok(None);
    }
    findings.add(Finding::ok(what));
    if filesystem::holding(Path::new("/")).is_ok_and(|root| root.device == filesystem.device) {
        findings.add(Finding::advice(
            format!("{shown} shares its partition with the system, whose growth nothing stops."),
            "Give the execute directory a partition of its own.".into(),
        ));
    }
    Ok(Some(filesystem))
}

pub fn memory_and_promises(
    config: &Config,
    census: Option<&Census>,
    partitions: &[Filesystem],
    findings: &mut Findings,
) -> Result<()> {
    findings.add(swappiness()?);
    ways_round_the_guard().into_iter().for_each(|finding| findings.add(finding));
    if fs::read("/proc/pressure/memory").is_err() {
        let what = "The kernel reports no pressure stalls, so only heavy thrashing is seen.";
        findings.add(Finding::advice(what.into(), "Boot with psi=1.".into()));
    }
    let total = node_memory::total()?;
    let reserve = config.memory.reserve_of(total, node_memory::cpus())?;
    let slots = census.map_or(&[][..], |census| &census.slots);
    // What is offered beyond the real memory is only lent.
    let real = census.and_then(|census| census.grants.as_ref()).map(|grants| grants.real.0);
    let promised = real.unwrap_or_else(|| slots.iter().map(|slot| slot.memory.0).sum());
    let usable = total.0 - reserve.0;
    let figures =
        format!("{}, and the node has {} above its reserve", Bytes(promised), Bytes(usable));
    findings.add(match promised {
        0 => Finding::ok(format!("The node has {total}; its reserve is {}.", Bytes(reserve.0))),
        _ if promised <= usable => Finding::ok(format!("The slots promise {figures}.")),
        _ => Finding::advice(
            format!("The slots promise {figures}. Jobs within their requests may be evicted."),
            format!(
                "Unless that is meant, raise RESERVED_MEMORY by {} MiB or more, and restart the startd.",
                (promised - usable).div_ceil(Bytes::mib(1).0)
            ),
        ),
    });
    for partition in partitions {
        let is_here = |slot: &&Provision| {
            filesystem::holding(&slot.execute).is_ok_and(|it| it.device == partition.device)
        };
        let promised = Bytes(slots.iter().filter(is_here).map(|slot| slot.disk.0).sum());
        let total = Bytes(filesystem::space(partition)?.bytes.total);
        let usable = Bytes(total.0 - config.disk.reserve_of(total, node_memory::cpus())?.0);
        if promised > usable {
            findings.add(Finding::advice(
                format!(
                    "The slots promise {promised} of {}, which has {usable} above its reserve.",
                    partition.path.display()
                ),
                format!(
                    "Unless that is meant, raise RESERVED_DISK by {} MiB or more, and restart the startd.",
                    (promised.0 - usable.0).div_ceil(Bytes::mib(1).0)
                ),
            ));
        }
    }
    Ok(())
}

/// The watchdog cannot close these itself, but a kernel setting can.
fn ways_round_the_guard() -> Vec<Finding> {
    let mut findings = Vec::new();
    if io_uring::IoUring::new(1).is_ok() {
        let setting = fs::read_to_string("/proc/sys/kernel/io_uring_disabled");
        let what =
            "One fallocate through io_uring can fill a partition, as the gate cannot hold it.";
        let fix = match setting.as_deref().map(str::trim) {
            Ok("0") => Some(
                "Unless jobs need io_uring, set kernel.io_uring_disabled = 1 in /etc/sysctl.d.",
            ),
            Ok(_) => None,
            Err(_) => Some("From Linux 6.6, kernel.io_uring_disabled closes that."),
        };
        findings.extend(fix.map(|fix| Finding::advice(what.into(), fix.into())));
    }
    if !shared_memory::segments_go_with_their_users() {
        findings.push(Finding::advice(
            "A job's SysV shared memory stays after it has been preempted.".into(),
            "Unless a program needs that, set kernel.shm_rmid_forced = 1 in /etc/sysctl.d.".into(),
        ));
    }
    findings
}

fn swappiness() -> Result<Finding> {
    let has_swap = fs::read_to_string("/proc/swaps").is_ok_and(|it| it.lines().count() > 1);
    Ok(match fs::read_to_string("/proc/sys/vm/swappiness")?.trim() {
        _ if !has_swap => Finding::ok("The node has no swap.".into()),
        "0" => Finding::ok("vm.swappiness is 0.".into()),
        value => Finding::advice(
            format!("vm.swappiness is {value}, so page cache can push the node's daemons to swap."),
            "Set vm.swappiness = 0 in /etc/sysctl.d.".into(),
        ),
    })
}

/// For a relay that is not heard. `None` unless SELinux enforces.
pub fn selinux_as_a_cause() -> Option<Finding> {
    let enforces = fs::read_to_string("/sys/fs/selinux/enforce").ok()?.trim() == "1";
    enforces.then(|| {
        Finding::advice(
            "SELinux enforces here, and may keep the startd from running the relay, or the relay \
             from the daemon's socket."
                .into(),
            "Look for a denial with `ausearch -m AVC,USER_AVC -ts recent -se condor_startd_t`. \
             htcondor.md says what the relay needs."
                .into(),
        )
    })
}
