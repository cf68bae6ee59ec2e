//! What the watchdog says of itself: `check`, and its metrics.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use watchdog_tests::MIB;

use super::Scenario;
use super::runaway::canary_is_caught;
use crate::harm::NO_HARM;
use crate::machine::{EXECUTE, LOGS, Machine, sh};
use crate::stage::{Spec, Stage};

const ALERTS: &str = include_str!("../../../../../watchdog/packaging/alerts.yml");
const ALERT_TESTS: &str = include_str!("../../../../alerts.test.yml");
pub const ADDRESS: &str = "127.0.0.1:9847";

pub const ALL: &[Scenario] = &[
    ("check_proves_the_kernel", NO_HARM, proves_the_kernel),
    ("admin_reads_the_metrics", NO_HARM, metrics),
];

/// `line` runs `check`, which must exit with `code` and print each of `phrases`.
pub fn check_says(line: &str, code: i32, phrases: &[&str]) -> Result<()> {
    let output = Command::new("sh").args(["-c", &format!("exec 2>&1; {line}")]).output()?;
    let findings = String::from_utf8_lossy(&output.stdout);
    fs::write(format!("{LOGS}/check.txt"), &output.stdout)?;
    let missing = phrases.iter().find(|phrase| !findings.contains(**phrase));
    ensure!(
        output.status.code() == Some(code) && missing.is_none(),
        "`{line}` gave {}, lacking {missing:?}: {findings}",
        output.status
    );
    Ok(())
}

/// Beside a running daemon and its job, which must notice nothing.
fn proves_the_kernel(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    let job = stage.start(&Spec::new("job", "work-appending"))?;
    let footprint = || sh(&format!("ls -A {EXECUTE} /sys/fs/cgroup /run/condor-watchdog/changes"));
    let before = footprint()?;
    let check = format!("condor-watchdog check --config {LOGS}/config.toml");
    let works = ": the probes count, and brake, gate, freeze and resume work.";
    let (memory, disk) = (format!("Memory{works}"), format!("{EXECUTE}{works}"));
    check_says(&check, 0, &[&memory, &disk, "advice  vm.swappiness is 60", "guards every job"])?;
    ensure!(footprint()? == before, "check left something behind");
    stage.finishes_untouched(&job)?;

    stage.signal_watchdog(Signal::SIGSTOP)?;
    let silence = r#""severity":"unknown","what":"Could not tell: the daemon does not answer"#;
    check_says(&format!("{check} --json"), 3, &[r#""result":"could_not_tell""#, silence])?;
    stage.watchdog = None;
    let without_btf = format!("unshare -m sh -c 'mount -t tmpfs none /sys/kernel/btf; {check}'");
    check_says(
        &without_btf,
        1,
        &["error   this kernel has no BTF", "error   the daemon is not running"],
    )
}

pub fn scrape() -> Result<String> {
    get(ADDRESS, "/metrics")
}

/// In HTTP 1.0, whose answers come in one piece.
pub fn get(address: &str, path: &str) -> Result<String> {
    let mut connection = TcpStream::connect(address)?;
    connection.write_all(format!("GET {path} HTTP/1.0\r\nHost: node\r\n\r\n").as_bytes())?;
    let mut response = String::new();
    connection.read_to_string(&mut response)?;
    ensure!(response.split(' ').nth(1) == Some("200"), "the answer was {response}");
    Ok(response.split_once("\r\n\r\n").context("no body")?.1.into())
}

pub fn value(page: &str, series: &str) -> Option<u64> {
    let start = format!("condor_watchdog_{series} ");
    page.lines().find_map(|line| line.strip_prefix(&start)?.parse().ok())
}

fn metrics(machine: &mut Machine) -> Result<()> {
    let textfile = format!("{LOGS}/watchdog.prom");
    let settings = format!("metrics.listen = '{ADDRESS}'\nmetrics.textfile = '{textfile}'");
    let mut stage = Stage::plain(machine, &settings)?;
    stage.start(&Spec::new("job", "append:40 work"))?;
    canary_is_caught(&mut stage)?;
    let verdicts = r#"verdicts_total{cause="shortage",enforced="true",resource="disk"}"#;
    let is_current = |page: &str| {
        let used = value(page, r#"slot_used_bytes{resource="disk",slot="job"}"#);
        value(page, verdicts) == Some(1) && used.map(|it| it / MIB) == Some(40)
    };
    // A client that says nothing must not keep the next one out.
    let _silent = TcpStream::connect(ADDRESS)?;
    stage.ask_until("the listener has the figures", || Ok(is_current(&scrape()?)))?;
    stage.ask_until("the file has them", || Ok(is_current(&fs::read_to_string(&textfile)?)))?;

    let page = scrape()?;
    let free = value(&page, &format!(r#"headroom_bytes{{path="{EXECUTE}",resource="disk"}}"#));
    ensure!(free.unwrap_or(0).abs_diff(stage.headroom()?.disk) < MIB, "the headroom is {free:?}");
    ensure!(value(&page, "guarding") == Some(1), "{page}");
    let words = ALERTS.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    for name in words.filter(|word| word.starts_with("condor_watchdog_")) {
        ensure!(
            page.contains(&format!("# TYPE {name} ")),
            "an alert uses {name}, which is no metric"
        );
    }
    for (name, text) in [("scraped", &*page), ("alerts.yml", ALERTS), ("test.yml", ALERT_TESTS)] {
        fs::write(format!("{LOGS}/{name}"), text)?;
    }
    sh(&format!(
        "cd {LOGS}; exec >&2; promtool check metrics < scraped; promtool check metrics < {textfile}
         promtool check rules --lint-fatal alerts.yml; promtool test rules test.yml"
    ))?;

    stage.settings = "scheduler.kind = 'cgroup'".into();
    stage.restart_watchdog()?;
    ensure!(sh("ss -Hltn")?.is_empty(), "the daemon listens by default");
    Ok(())
}
