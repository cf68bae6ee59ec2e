//! The commands as an admin meets them, on a node that is fit and on one that is not.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use watchdog_tests::MIB;

use super::Scenario;
use super::runaway::canary_is_caught;
use crate::harm::NO_HARM;
use crate::machine::{DATA, LOGS, Machine, sh};
use crate::stage::watchdog::{self, Watchdog};
use crate::stage::{PARENT, Spec, Stage, as_owner};

pub const ALL: &[Scenario] = &[
    ("commands_refuse_an_unfit_node", NO_HARM, refusals),
    ("commands_are_for_root_only", NO_HARM, socket_is_private),
    ("commands_observe_mode_touches_nothing", NO_HARM, observes),
    ("probes_all_fire", NO_HARM, probes_fire),
];

/// It must fail, with one line that has each of `phrases`.
pub fn fails(line: &str, phrases: &[&str]) -> Result<()> {
    let output = Command::new("timeout").args(["60", "sh", "-c", line]).output()?;
    let message = String::from_utf8_lossy(&output.stderr);
    let is_clear = message.lines().count() == 1 && phrases.iter().all(|it| message.contains(it));
    ensure!(
        output.status.code() == Some(1) && is_clear,
        "`{line}` gave {}: {message}",
        output.status
    );
    Ok(())
}

fn refusals(machine: &mut Machine) -> Result<()> {
    let footprint =
        || sh("find /run/condor-watchdog /sys/fs/bpf -mindepth 0 2>&1 | sort; cat /proc/mounts");
    let before = footprint()?;
    let run = "condor-watchdog run";
    let hiding = |path: &str| format!("unshare -m sh -c 'mount -t tmpfs none {path}; exec {run}'");
    fails(&format!("setpriv --reuid alice {run}"), &["takes root", "sudo"])?;
    fails(&format!("setpriv --bounding-set -sys_admin {run}"), &["CAP_SYS_ADMIN"])?;
    fails(&hiding("/sys/kernel/btf"), &["no BTF", "CONFIG_DEBUG_INFO_BTF"])?;
    fails(&hiding("/sys/fs/cgroup"), &["cgroup v2 is not mounted", "unified_cgroup_hierarchy"])?;
    for (text, phrases) in [
        ("[disk]\nreserve = 500", ["line 2", "no unit", "500 MiB"]),
        (
            "[memory]\nreserve = '4 GiB'",
            ["line 2: a reserve of 4.0 GiB", "more than half", "memory.reserve"],
        ),
    ] {
        fs::write("/tmp/wrong.toml", text)?;
        fails(&format!("{run} --config /tmp/wrong.toml"), &phrases)?;
        fails("condor-watchdog check-config /tmp/wrong.toml", &phrases)?;
    }
    fails("condor-watchdog status", &["not running"])?;
    ensure!(footprint()? == before, "a refusal changed something");

    let mut stage = Stage::plain(machine, "")?;
    canary_is_caught(&mut stage)?;
    fails(run, &["already running"])
}

fn socket_is_private(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    let mut follower = Command::new("condor-watchdog");
    let followed = format!("{LOGS}/followed");
    let mut follower =
        follower.args(["events", "--follow"]).stdout(fs::File::create(&followed)?).spawn()?;
    let outcome = canary_is_caught(&mut stage).and_then(|()| {
        stage.until("the verdict is printed", |_| {
            Ok(fs::read_to_string(&followed)?.contains("job canary: condor-watchdog"))
        })
    });
    follower.kill()?;
    follower.wait()?;
    outcome?;
    for command in ["status", "events"] {
        fails(
            &format!("setpriv --reuid alice condor-watchdog {command}"),
            &["only root and the condor user"],
        )?;
    }
    fails("setpriv --reuid alice condor-watchdog release", &["takes root"])?;
    as_owner(&format!("condor-watchdog check-config {LOGS}/config.toml")).map(drop)
}

fn observes(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "mode = 'observe'")?;
    let size = stage.headroom()?.disk / MIB - 50;
    let job = stage.start(&Spec::new("job", &format!("append:{size} work-appending")))?;
    stage.pass(Duration::from_secs(4))?;
    let verdicts = watchdog::events("verdict")?;
    ensure!(
        matches!(&verdicts[..], [only] if only["enforced"] == false),
        "the verdicts were {verdicts:?}"
    );
    ensure!(sh(&format!("cat {PARENT}/memory.swap.max"))? == "max", "a cgroup setting was changed");
    ensure!(stage.monitor.stop_signals()?.is_empty(), "a job was signalled");
    stage.finishes_untouched(&job)
}

/// The gate's own probes have their scenarios. These are the ones that count.
fn probes_fire(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    sh(&format!("dd if=/dev/zero of={DATA}/cold bs=1M count=64 oflag=direct"))?;
    let expectations = [
        ("hold-small:100 work", "minor_faults", 24_000..28_000),
        ("refault:100000 work", "minor_faults", 90_000..102_000),
        ("subgroup:a subgroup:b hold:100 work", "charged", 98 * MIB..116 * MIB),
        (&format!("use-mapped-file:{DATA}/cold"), "major_faults", 2..17_000),
        ("append:40 work", "written", 39 * MIB..41 * MIB),
        ("append-small:20 work", "written", 19 * MIB..21 * MIB),
        ("append-with-header:10 work", "written", 9 * MIB..11 * MIB),
        ("fallocate:40 work", "written", 39 * MIB..41 * MIB),
        ("create-files:300 work", "files", 300..301),
    ];
    for (index, (steps, counter, expected)) in expectations.into_iter().enumerate() {
        let job = stage.start(&Spec::new(&format!("job{index}"), steps))?;
        stage.pass(Duration::from_millis(1500))?;
        let count = watchdog::job_status(&job.id)?["counts"][counter].as_u64();
        ensure!(
            count.is_some_and(|it| expected.contains(&it)),
            "`{steps}` gave {counter} = {count:?}"
        );
        stage.finishes_untouched(&job)?;
    }
    let log = fs::read_to_string(format!("{LOGS}/daemon.log"))?;
    ensure!(
        log.contains("enrolled cgroup") && log.contains("is gone"),
        "the probes' diagnostics are not in the log"
    );
    ensure!(watchdog::status()?["gate"] == true, "the gate is not live");
    Ok(())
}

/// Started before HTCondor, the daemon says why it waits, and keeps waiting.
pub fn waits_for_htcondor(machine: &mut Machine) -> Result<Watchdog> {
    machine.format_execute("")?;
    machine.configure_pool("")?;
    let says = |cause: &str| {
        let until =
            format!("until condor-watchdog status 2>&1 | grep -q \"{cause}\"; do sleep 0.5; done");
        sh(&format!("timeout 60 sh -c '{until}'"))?;
        fails("condor-watchdog status", &["not guarding", cause])
    };
    sh("mv /usr/bin/condor_config_val /tmp")?;
    let watchdog = Watchdog::start("")?;
    let absent = says("HTCondor is not installed");
    sh("mv /tmp/condor_config_val /usr/bin")?;
    absent.and_then(|()| says("startd is down"))?;
    Ok(watchdog)
}
