//! `enable` takes a stock node to all that the README promises, and `disable` takes it back.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::ads::{LATER_FILE, LaterFile};
use crate::machine::{AS_ENABLED, DROP_IN, Machine, sh};
use crate::scenarios::health::check_says;
use crate::scenarios::packages::with_a_pool;
use crate::scenarios::runaway::Resource::Memory;
use crate::scenarios::service::install_deb;
use crate::scenarios::views::says;
use crate::stage::condor::slot_ads;
use crate::stage::{Spec, watchdog};

const MANUAL: &str = include_str!("../../../../../../docs/install.md");

/// All that `enable` may touch.
fn settings() -> Result<String> {
    sh("find /etc/condor /etc/condor-watchdog -type f | sort | xargs sha1sum
        systemctl show --property=UnitFileState,ActiveState condor-watchdog
        condor_config_val -startd CGROUP_MEMORY_LIMIT_POLICY PREEMPT")
}

pub fn by_hand(machine: &mut Machine) -> Result<()> {
    let mut stage = with_a_pool(machine, "", "")?;
    let earlier = stage.start(&Spec::new("earlier", "work"))?;
    install_deb()?;
    // That is how the rpm leaves it.
    sh("systemctl disable --now condor-watchdog")?;
    let startd = sh("pgrep -x condor_startd")?;

    let later = LaterFile::new("WANT_HOLD = false")?;
    let before = settings()?;
    says(
        "condor-watchdog enable --dry-run",
        &[&format!("Would write {DROP_IN}"), "systemctl start"],
    )?;
    ensure!(settings()? == before, "the dry run has changed something");
    check_says("condor-watchdog enable", 1, &[LATER_FILE, "everything is as it was"])?;
    ensure!(settings()? == before, "the failure has left {}", settings()?);
    drop(later);

    let (before, start) = (settings()?, Instant::now());
    let told = [&format!("Wrote {DROP_IN}"), "Left to you", "RESERVED_MEMORY", "keeps the limit"];
    says("condor-watchdog enable", &told)?;
    stage.note(format!("enabled in {} s", start.elapsed().as_secs()));
    stage.has_service = true;
    let in_other_scenarios = sh(&format!("condor-watchdog condor-config {AS_ENABLED}"))?;
    ensure!(sh(&format!("tail -n +2 {DROP_IN}"))? == in_other_scenarios, "the drop-ins differ");
    let enabled = settings()?;
    says("condor-watchdog enable", &["Nothing to change."])?;
    ensure!(settings()? == enabled, "the second run has changed something");
    ensure!(
        watchdog::status()?["capped_jobs"][0] == *earlier.id,
        "status hides the earlier job's limit"
    );
    stage.finishes_untouched(&earlier)?;

    let over = stage.start(&Spec::new("over", "hold:400 work"))?;
    stage.pass(Duration::from_secs(12))?;
    ensure!(
        watchdog::status()?["scheduler_limit_first"] == false,
        "HTCondor's limit is still first"
    );
    stage.finishes_untouched(&over)?;
    Memory.catches(&mut stage, &Memory.runaway(), &[])?;

    sh("condor-watchdog disable")?;
    ensure!(settings()? == before, "`disable` has left {}", settings()?);
    ensure!(sh("pgrep -x condor_startd")? == startd, "the startd was restarted");
    Ok(())
}

/// The slots go on offering the ceiling after `disable`, with no daemon to watch over them.
pub fn with_lending(machine: &mut Machine) -> Result<()> {
    let mut stage = with_a_pool(machine, "RESERVED_MEMORY = $(DETECTED_MEMORY) - 1024", "")?;
    install_deb()?;
    let site = "/etc/condor-watchdog/conf.d/site.toml";
    fs::write(site, "memory.overcommit = 'auto'")?;
    says("condor-watchdog enable", &["only once the startd has been restarted"])?;
    sh("condor_restart -fast -startd")?;
    stage.ask_until("the ceiling is offered, and there is room", || {
        Ok(slot_ads("TotalMemory WatchdogMemoryRoom").is_ok_and(|it| it == "10240 1024"))
    })?;
    let findings = sh("condor-watchdog check")?;
    ensure!(!findings.contains("RESERVED_MEMORY"), "{findings}");

    says("condor-watchdog disable", &["can go once the startd has been restarted"])?;
    let spec = |name| Spec::new(name, "work").memory(768);
    let first = stage.start(&spec("first"))?;
    let second = stage.submit(&spec("second"))?;
    stage.pass(Duration::from_secs(20))?;
    ensure!(second.pid() == 0, "a job has started on memory that is not there");
    stage.finishes(&first)?;
    stage.finishes(&second)?;
    sh(&format!("rm {site} /etc/condor/config.d/99-watchdog-real-memory.conf")).map(drop)
}

pub fn by_ansible(machine: &mut Machine) -> Result<()> {
    let mut stage = with_a_pool(machine, "", "")?;
    let playbook = MANUAL.split_once("```yaml\n").and_then(|(_, rest)| rest.split_once("```"));
    fs::write("/tmp/playbook.yml", playbook.context("the manual has no playbook")?.0)?;
    fs::write(
        "/tmp/hosts",
        "[execute_nodes]\nnode ansible_connection=local ansible_become=false\n",
    )?;
    // The guest has no repository for its first task.
    install_deb()?;
    let play = "HOME=/root LC_ALL=C.UTF-8 ansible-playbook -i /tmp/hosts /tmp/playbook.yml \
                --start-at-task 'Describe the node' < /dev/null";
    says(play, &["changed=3", "failed=0"])?;
    says(play, &["changed=0", "failed=0"])?;
    stage.has_service = true;
    let runaway = stage.start(&Memory.runaway())?;
    runaway.go();
    Memory.is_held(&mut stage, &runaway, &["limit of 384 MiB"])?;
    Ok(fs::remove_file("/etc/condor-watchdog/conf.d/site.toml")?)
}
