//! The packages, as an admin installs them on a node with systemd and a running pool.

use std::time::Duration;

use anyhow::{Result, ensure};
use watchdog_tests::MIB;

use super::Scenario;
use super::runaway::Resource::{Disk, Memory};
use super::service::{CONFIG, install_deb, start_service};
use crate::harm::Harm::CanaryNotCaught;
use crate::harm::NO_HARM;
use crate::machine::{DROP_IN, Machine, sh};
use crate::stage::watchdog::{self, has_problem};
use crate::stage::{Kind, Setup, Spec, Stage};

const WITH_DOCKER: &str = "DOCKER = /usr/bin/docker
DOCKER_PERFORM_TEST = false
DOCKER_VOLUMES = PROGRESS
DOCKER_VOLUME_DIR_PROGRESS = /run/progress
DOCKER_MOUNT_VOLUMES = PROGRESS";

pub const ALL: &[Scenario] = &[
    ("service_installs_from_the_rpm", &[CanaryNotCaught], rpm),
    ("service_installs_upgrades_and_goes", NO_HARM, deb),
    ("service_holds_a_docker_job_for_disk", NO_HARM, docker),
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

fn with_a_pool<'a>(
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
    let memory = stage.submit(&Spec::new("memory", "wait hold"))?;
    let disk = stage.start(&Spec::new("disk", "wait write-deleted"))?;
    [&honest, &memory].into_iter().try_for_each(|job| stage.ready(job))?;

    let of_htcondor = || sh("find /etc/condor -type f | sort | xargs sha1sum");
    let before = of_htcondor()?;
    let printed = install_deb()?;
    ensure!(of_htcondor()? == before, "the package changed HTCondor's configuration");
    ensure!(watchdog::status()?["mode"] == "observe", "the daemon does not observe");
    sh(
        "cd /usr/share; ls man/man1/condor-watchdog.1.gz bash-completion/completions/condor-watchdog",
    )?;
    let steps: Vec<_> = printed.lines().filter_map(|line| line.strip_prefix("    ")).collect();
    sh(&format!("exec >&2\n{}", steps.join("\n")))?;
    stage.has_service = true;
    memory.go();
    Memory.is_held(&mut stage, &memory, &["Largest process: workload"])?;
    let warnings = sh("journalctl --unit condor-watchdog --priority warning --output cat")?;
    ensure!(warnings.contains("of memory (requested 128 MiB)"), "journald has: {warnings}");

    let daemon = || sh("systemctl show --value --property=MainPID condor-watchdog");
    let before = daemon()?;
    install_deb()?;
    ensure!(daemon()? != before, "the upgrade left the old daemon running");
    sh(&format!("grep -q '^mode = \"enforce\"' {CONFIG}"))?;
    stage.until_guarding()?;
    stage.ready(&disk)?;
    disk.go();
    Disk.is_held(&mut stage, &disk, &["Largest file: hidden (deleted)"])?;
    watchdog::verdict_on(&memory.id)?;

    sh(&format!("dpkg --remove condor-watchdog; test -s {DROP_IN}; condor_reconfig -startd"))?;
    stage.has_service = false;
    let next = stage.start(&Spec::new("next", "work"))?;
    ensure!(
        sh("pgrep -x condor-watchdog").is_err(),
        "the daemon or its relay outlived the package"
    );
    stage.finishes_untouched(&next)?;
    stage.finishes_untouched(&honest)
}

/// Its processes are outside the job's cgroup and cannot be paused, so it stops writing by itself.
fn docker(machine: &mut Machine) -> Result<()> {
    sh(
        r#"mkdir -p /etc/docker /tmp/image/usr/local/bin; cp /mnt/workload /tmp/image/usr/local/bin
          echo '{"iptables": false, "ip6tables": false, "bridge": "none"}' > /etc/docker/daemon.json
          usermod -aG docker condor; systemctl start docker
          tar -C /tmp/image -c . | docker import - workload"#,
    )?;
    let mut stage = with_a_pool(machine, WITH_DOCKER, "mode = 'observe'\ndisk.per_core = '1M'")?;
    start_service(&mut stage)?;
    sh(&format!(
        "condor-watchdog condor-config > {DROP_IN}; condor_reconfig -startd
         sed -i /observe/d {CONFIG}; systemctl reload condor-watchdog"
    ))?;
    let honest = stage.start(&Disk.large_honest())?;
    let size = stage.headroom()?.disk / MIB - 45;
    let universe = "universe = docker\ndocker_image = workload\ndocker_network_type = none";
    let job =
        stage.submit(&Spec::new("job", &format!("wait append:{size} work")).submit(universe))?;
    stage.while_running(&job, "is in its container", || job.is_waiting())?;
    let unguarded = format!("job {} is not guarded: it has no cgroup", job.id);
    stage.deadline = Duration::from_secs(120);
    stage.ask_until("status names it", || has_problem(&unguarded))?;
    job.go();
    Disk.is_held(&mut stage, &job, &["Largest file: output.log"])?;
    stage.finishes_untouched(&honest)
}
