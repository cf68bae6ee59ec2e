//! On a kernel that lacks a hook, the daemon uses another, or does without and says so.

use std::fs;

use anyhow::{Context, Result, ensure};
use watchdog_tests::MIB;

use super::Scenario;
use super::health::{self, ADDRESS, check_says};
use super::runaway::Resource::{self, Disk, Memory};
use crate::harm::{NO_HARM, NotApplicable};
use crate::machine::{LOGS, Machine, sh};
use crate::stage::watchdog::{self, WITHOUT, Watchdog};
use crate::stage::{Setup, Spec, Stage};

pub const ALL: &[Scenario] = &[
    ("capability_has_other_hooks", NO_HARM, other_hooks),
    ("capability_of_counting_is_missing", NO_HARM, |it| {
        each_is_missing(
            it,
            &["job_cgroups", "threads", "major_faults", "mapped_writes", "new_files"],
        )
    }),
    ("capability_of_the_gate_is_missing", NO_HARM, |it| {
        let all = [
            "allocations",
            "clones",
            "io_uring",
            "gate_for_files",
            "gate_for_writev",
            "gate_for_mappings",
        ];
        each_is_missing(it, &all)
    }),
    ("capability_of_a_brake_is_missing", NO_HARM, brakes_are_missing),
    ("capability_outlasts_a_newer_btf", NO_HARM, newer_btf),
    ("gate_holds_a_call_whose_probe_was_skipped", NO_HARM, probe_is_skipped),
];

fn start<'a>(machine: &'a mut Machine, without: &str) -> Result<Stage<'a>> {
    let settings = &format!("disk.per_core = '1M'\nmetrics.listen = '{ADDRESS}'");
    let mut stage =
        Stage::new(machine, &Setup { settings, starts_no_daemon: true, ..Setup::default() })?;
    stage.watchdog = Some(Watchdog::start_without(&stage.settings, without)?);
    stage.ask_until("it has its partition", || {
        Ok(watchdog::status()?["resources"][1].is_object())
    })?;
    Ok(stage)
}

fn check_without(names: &str, code: i32, phrase: &str) -> Result<()> {
    check_says(
        &format!("{WITHOUT}={names} condor-watchdog check --config {LOGS}/config.toml"),
        code,
        &[phrase],
    )
}

fn is_shown_as_missing(name: &str) -> Result<()> {
    let status = watchdog::status()?;
    ensure!(status["missing"][0]["capability"] == name, "status has {}", status["missing"]);
    let series = format!("capability_missing{{capability=\"{name}\"}}");
    ensure!(health::value(&health::scrape()?, &series) == Some(1), "no metric shows it");
    Ok(())
}

fn catches(stage: &mut Stage, resource: Resource, steps: &str) -> Result<()> {
    let honest = stage.start(&resource.large_honest())?;
    // With no probe on fallocate, only the next reading shows what the honest job has taken.
    let free = stage.headroom()?.disk;
    stage.ask_until("it has read the partition again", || {
        Ok(watchdog::status()?["resources"][1]["headroom"].as_u64() <= Some(free + 16 * MIB))
    })?;
    let runaway = stage.start(&Spec::new("runaway", steps))?;
    runaway.go();
    resource.is_held(stage, &runaway, &[])?;
    stage.finishes_untouched(&honest)
}

/// These are the static functions, which a compiler may inline.
fn other_hooks(machine: &mut Machine) -> Result<()> {
    let inlined = "do_page_mkwrite,io_write";
    let mut stage = start(machine, inlined)?;
    check_without(inlined, 0, "takes every probe")?;
    catches(&mut stage, Disk, "wait write-mapped")
}

/// The daemon is shown the kernel's own BTF, but with a field renamed and a type of a new kind.
fn newer_btf(machine: &mut Machine) -> Result<()> {
    const BTF: &str = "/sys/kernel/btf/vmlinux";
    let mut btf = fs::read(BTF)?;
    let field =
        btf.windows(9).position(|it| it == b"\0vm_file\0").context("there is no vm_file")?;
    btf[field + 1] = b'x';
    let word = |btf: &[u8], at: usize| u32::from_le_bytes([0, 1, 2, 3].map(|byte| btf[at + byte]));
    // The header has its own length, then the types' offset and length, then the strings' offset.
    let end_of_the_types = (word(&btf, 4) + word(&btf, 8) + word(&btf, 12)) as usize;
    ensure!(word(&btf, 4) == 24, NotApplicable("this kernel's BTF has further sections"));
    let new_kind = [0_u32, 25 << 24, 0].map(u32::to_le_bytes).concat();
    btf.splice(end_of_the_types..end_of_the_types, new_kind);
    for at in [12, 16] {
        let moved = word(&btf, at) + 12;
        btf[at..at + 4].copy_from_slice(&moved.to_le_bytes());
    }
    fs::write("/tmp/btf", btf)?;
    sh(&format!("mount --bind /tmp/btf {BTF}"))?;
    let outcome = start(machine, "").and_then(|mut stage| {
        is_shown_as_missing("mapped_writes")?;
        ensure!(watchdog::status()?["missing"][1].is_null(), "more than that is missing");
        catches(&mut stage, Disk, "wait fallocate:4000 work")
    });
    sh(&format!("umount {BTF}")).and(outcome)
}

/// A kernel that preempts skips a probe now and then. Left out, it is skipped every time.
fn probe_is_skipped(machine: &mut Machine) -> Result<()> {
    let preempts = fs::read_to_string("/proc/kallsyms")?.contains(" preempt_model_lazy\n");
    ensure!(preempts, NotApplicable("this kernel does not preempt its probes"));
    let mut stage = start(machine, "vfs_fallocate")?;
    catches(&mut stage, Disk, "wait fallocate:4000 work")
}

fn each_is_missing(machine: &mut Machine, names: &[&str]) -> Result<()> {
    for name in names {
        let mut try_it = || {
            let mut stage = start(machine, name)?;
            is_shown_as_missing(name)?;
            check_without(name, 0, &format!("advice  Without {name}, "))?;
            catches(&mut stage, Disk, "wait append")
        };
        try_it().with_context(|| format!("without {name}"))?;
        machine.notes.clear();
    }
    Ok(())
}

/// Polling still finds a runaway that is slow enough, and the right one.
fn brakes_are_missing(machine: &mut Machine) -> Result<()> {
    let without = |machine: &mut Machine, name: &str, forced_off, resource, steps| {
        let mut stage = start(machine, forced_off)?;
        is_shown_as_missing(name)?;
        ensure!(watchdog::has_problem(&format!("Without {name}"))?, "status does not fail");
        check_without(forced_off, 1, &format!("error   Without {name}, "))?;
        catches(&mut stage, resource, steps)
    };
    without(machine, "memory_charges", "memory_charges", Memory, "wait slowly:40:2000:hold-small")?;
    without(machine, "writes", "writes", Disk, "wait slowly:20:2000:append")?;
    sh("echo 2 > /proc/sys/kernel/kptr_restrict")?;
    let outcome = without(machine, "page_counters", "", Memory, "wait slowly:40:2000:hold-small");
    sh("echo 0 > /proc/sys/kernel/kptr_restrict").and(outcome)
}
