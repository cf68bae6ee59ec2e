//! The packages, as an admin installs them on a node with systemd and a running pool.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::Scenario;
use super::runaway::Resource::{Disk, Memory};
use super::service::install_deb;
use crate::harm::Harm::CanaryNotCaught;
use crate::harm::NO_HARM;
use crate::machine::{Machine, sh};
use crate::stage::watchdog::{self};
use crate::stage::{Kind, Setup, Spec, Stage};

pub const ALL: &[Scenario] = &[
    ("service_installs_from_the_rpm", &[CanaryNotCaught], rpm),
    ("service_installs_upgrades_and_goes", NO_HARM, deb),
];

fn rpm(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::new(machine, &Setup { starts_no_daemon: true, ..Setup::default() })?;
    // The guest's rpm database does not know that there is a /bin/sh.
    let printed = sh("rpm --install --nodeps /mnt/*.rpm")?;
    let outcome = (|| {
        ensure!(printed.contains("To enforce"), "it printed: {printed}");
        sh("rpm --verify --nodeps condor-watchdog >&2")?;
        stage.start_watchdog()?;
        super::runaway::canary_is_caught(&mut stage)
    })();
    stage.watchdog = None;
    sh("rpm --erase condor-watchdog; test ! -e /usr/bin/condor-watchdog")?;
    outcome
}

pub fn with_a_pool<'a>(
    machine: &'a mut Machine,
    pool_settings: &str,
    settings: &str,
) -> Result<Stage<'a>> {
    let kind = Kind::Condor;
    Stage::new(
        machine,
        &Setup { kind, pool_settings, settings, starts_no_daemon: true, ..Setup::default() },
    )
}

fn deb(machine: &mut Machine) -> Result<()> {
    let mut stage = with_a_pool(machine, "", "")?;
    let honest = stage.submit(&Spec::new("honest", "hold:1000 work-appending").memory(1100))?;
    let disk = stage.start(&Spec::new("disk", "wait write-deleted"))?;
    stage.ready(&honest)?;

    let of_htcondor = || sh("find /etc/condor -type f | sort | xargs sha1sum");
    let stock = of_htcondor()?;
    let began = Instant::now();
    let printed = install_deb()?;
    ensure!(of_htcondor()? == stock, "the package changed HTCondor's configuration");
    ensure!(watchdog::status()?["mode"] == "observe", "the daemon does not observe");
    sh(
        "cd /usr/share; ls man/man1/condor-watchdog.1.gz bash-completion/completions/condor-watchdog",
    )?;
    let steps: Vec<_> = printed.lines().filter_map(|line| line.strip_prefix("    ")).collect();
    let in_the_manual = sh("cat /usr/share/doc/condor-watchdog/guide.md")?;
    ensure!(in_the_manual.contains(&steps.join("\n   ")), "the manual has other steps: {steps:?}");
    sh(&format!("exec >&2\n{}", steps.join("\n")))?;
    stage.note(format!("from the package to enforcing in {} s", began.elapsed().as_secs()));
    stage.has_service = true;
    // A job that started earlier would keep HTCondor's limit.
    let memory = stage.start(&Spec::new("memory", "wait hold"))?;
    memory.go();
    Memory.is_held(&mut stage, &memory, &["Largest process: workload"])?;
    let warnings = sh("journalctl --unit condor-watchdog --priority warning --output cat")?;
    ensure!(warnings.contains("of memory (requested 128 MiB)"), "journald has: {warnings}");

    let daemon = || sh("systemctl show --value --property=MainPID condor-watchdog");
    let before = daemon()?;
    install_deb()?;
    ensure!(daemon()? != before, "the upgrade left the old daemon running");
    stage.until_guarding()?;
    ensure!(watchdog::status()?["mode"] == "enforce", "the upgrade has changed the mode");
    stage.ready(&disk)?;
    disk.go();
    Disk.is_held(&mut stage, &disk, &["Largest file: hidden (deleted)"])?;
    watchdog::verdict_on(&memory.id)?;

    sh("dpkg --remove condor-watchdog")?;
    ensure!(of_htcondor()? == stock, "HTCondor's configuration is not as it was");
    stage.has_service = false;
    let next = stage.start(&Spec::new("next", "work"))?;
    ensure!(
        sh("pgrep -x condor-watchdog").is_err(),
        "the daemon or its relay outlived the package"
    );
    // From HTCondor 24.8, the job's processes are one level below its limit.
    let limit =
        sh(&format!("cd {}; grep -hvx max memory.max ../memory.max", next.cgroup()?.display()))?;
    ensure!(limit == (128 << 20).to_string(), "HTCondor's limit for the next job is {limit}");
    stage.finishes_untouched(&next)?;
    stage.finishes_untouched(&honest)
}
