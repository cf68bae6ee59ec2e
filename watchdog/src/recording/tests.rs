use std::io::Write;
use std::time::{Duration, SystemTime};

use proptest::prelude::*;

use super::*;
use crate::config::{Capacity, Config};
use crate::guard::policy::Policy;
use crate::guard::policy::stories::node;
use crate::model::{
    Bytes, Cause, Claim, JobKey, JobSummary, Moment, Resource, SlotName, Snapshot, Supply, Text,
    Usage,
};

const TOTAL: Bytes = Bytes::gib(8);
const FORMAT_1: &[u8] = include_bytes!("format-1.jsonl");

fn settings(text: &str) -> Config {
    toml::from_str(text).unwrap()
}

fn claim(job: u64) -> Claim {
    Claim {
        run: job.to_string(),
        name: Text::new(format!("{job}.0")),
        owner: Some(Text::new(format!("user{job}"))),
        group: None,
        slot: SlotName(format!("slot{job}")),
        cgroups: Vec::new(),
        scratch: None,
        cores: 1,
        memory: Bytes::gib(1),
        disk: Bytes::gib(1),
        started: SystemTime::UNIX_EPOCH,
        starts: None,
        runs_without_a_cgroup: false,
        global_id: None,
        layer: None,
        deserves_grace: false,
    }
}

/// Jobs that request 1 GiB grow by so many MiB a second, on a node that only observes. Gives the
/// file, and the second and the job of each verdict.
fn observe(config: &Config, rates: &[u64], seconds: u64) -> (Vec<u8>, Vec<(u64, JobKey)>) {
    let (mut recorder, steps) = Recorder::new();
    let (mut written, mut lines) = (Vec::new(), Vec::new());
    let (mut policy, mut verdicts) = (Policy::new(config.rules()), Vec::new());
    let reserve = config.memory.reserve_of(TOTAL, 1).unwrap();
    for second in 0..seconds {
        let time = Duration::from_secs(second);
        let clock = SystemTime::UNIX_EPOCH + time;
        let used = |rate: &u64| Bytes::mib(rate * second).0;
        let headroom = TOTAL.0.saturating_sub(rates.iter().map(used).sum());
        let capacity = Capacity::of(TOTAL.0, reserve, 0);
        let usage = |(job, rate)| Usage {
            stays: 0,
            job: JobKey(job),
            amount: used(rate),
            is_fresh: reserve.is_near(headroom) || config.memory.job_limit.is_some(),
            ceiling: Some(used(rate)),
            presumed: used(rate),
            leeway: 0,
            is_awaited: false,
            growth: used(rate),
            rate: *rate as f64 / 3.0,
            terms: Some(config.terms(&claim(job), Resource::Memory, capacity, clock)),
            pause: None,
            reprieve: None,
            on_trial: None,
            is_a_borrower: false,
        };
        let users = (0..).zip(rates).map(usage).collect();
        let mut supply = Supply { reserve, users, ..node(headroom, []) };
        let reported = verdicts.iter().map(|(_, job)| *job).collect();
        let snapshot = Snapshot { time, supplies: vec![supply.clone()] };
        supply.count_as_leaving(&reported);
        let decisions = policy.decide(&Snapshot { time, supplies: vec![supply] });
        let facts = |job: JobKey| JobSummary {
            name: claim(job.0).name,
            claim: Some(claim(job.0)),
            is_exempt: false,
            has_verdict: reported.contains(&job),
        };
        let jobs = (0..rates.len() as u64).map(JobKey).map(|job| (job, facts(job))).collect();
        recorder.record(
            config,
            Moment { clock, jobs, snapshot, sizes: vec![(TOTAL.0, 0)] },
            &decisions,
        );
        // The writer gets its first turn only after five minutes.
        if second >= 300 {
            lines.extend(steps.try_iter().flatten());
        }
        verdicts.extend(decisions[0].verdicts().map(|verdict| (second, verdict.job)));
    }
    for line in lines.into_iter().chain(steps.try_iter().flatten()) {
        writeln!(written, "{}", serde_json::to_string(&line).unwrap()).unwrap();
    }
    (written, verdicts)
}

fn play(file: &[u8], config: Option<&str>) -> anyhow::Result<Report> {
    replay(Reader::new(file)?, config.map(settings).as_ref())
}

fn jobs(verdicts: &[Preemption]) -> Vec<&str> {
    verdicts.iter().map(|it| it.job.as_str()).collect()
}

#[test]
fn a_limit_would_have_caught_a_job_that_was_never_measured_for_one() {
    let (file, verdicts) = observe(&settings(""), &[10, 50], 60);
    assert_eq!(verdicts, []);
    let report = play(&file, Some("memory.job_limit = '2x'")).unwrap();
    let [verdict] = &report.verdicts[..] else { panic!("{report:?}") };
    assert_eq!((verdict.job.as_str(), verdict.cause), ("1.0", Cause::JobLimit));
    assert_eq!((verdict.used, &verdict.recorded), (Bytes::mib(2050).0, &None));
    assert!(verdict.estimated);
}

#[test]
fn laxer_settings_spare_a_job_or_take_it_later() {
    let (file, _) = observe(&settings("memory.job_limit = '2x'"), &[10, 50], 100);
    let report = play(&file, Some("memory.job_limit = '4x'")).unwrap();
    assert_eq!((jobs(&report.only_recorded), jobs(&report.verdicts)), (vec!["1.0"], vec!["1.0"]));
    assert!(report.verdicts[0].time > report.only_recorded[0].time);
    let report = play(&file, Some("memory.job_limit = '2x'\nexempt.users = ['user1']")).unwrap();
    assert_eq!((jobs(&report.only_recorded), jobs(&report.verdicts)), (vec!["1.0"], vec![]));
}

#[test]
fn the_room_that_a_victim_would_have_left_spares_the_next_job() {
    // The node is short at 4 GiB left. The recording ends with less, but not without the first.
    let (file, _) = observe(&settings(""), &[30, 50], 70);
    let report = play(&file, Some("memory.reserve = '45%'")).unwrap();
    assert_eq!(jobs(&report.verdicts), ["1.0"]);
}

#[test]
fn steps_that_the_writer_missed_do_not_repeat_a_verdict() {
    let (file, verdicts) = observe(&settings("memory.job_limit = '2x'"), &[20], 400);
    let report = play(&file, None).unwrap();
    assert_eq!((report.runs, verdicts.len(), report.verdicts.len()), (2, 1, 1));
}

#[test]
fn a_restart_after_a_crash_adds_a_run_and_no_other_file_is_touched() {
    let (run, _) = observe(&settings("memory.job_limit = '2x'"), &[50], 50);
    let file = tempfile::NamedTempFile::new().unwrap();
    for part in [&run[..run.len() - 9], &run] {
        open(file.path()).unwrap().write_all(part).unwrap();
    }
    let report = play(&std::fs::read(file.path()).unwrap(), None).unwrap();
    assert_eq!(
        (report.runs, report.steps, report.cut_off, report.verdicts.len()),
        (2, 99, true, 2)
    );

    std::fs::write(file.path(), "mode = 'observe'").unwrap();
    assert!(format!("{:#}", open(file.path()).unwrap_err()).contains("not a recording"));
    assert_eq!(std::fs::read(file.path()).unwrap(), b"mode = 'observe'");
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    let good = String::from_utf8(observe(&settings(""), &[1], 5).0).unwrap();
    for (file, cause) in [
        (String::new(), "it is empty"),
        (good.replacen(":1}", ":2}", 1), "it has format 2"),
        (good.replacen("\"pools\"", "\"po\nls\"", 1), "line 3 is damaged"),
        (good.replace("\"uptime_ns\":2", "\"uptime_ns\":9"), "line 6: its time runs backward"),
        (good.replace("\"memory\",", "\"swap\","), "line 3 is damaged"),
        ("x".repeat(17 << 20), "line 1 is longer than 16 MiB"),
    ] {
        let error = format!("{:#}", play(file.as_bytes(), None).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_cut_at_any_byte_is_no_damage_even_with_zeros_after_it() {
    let header = FORMAT_1.iter().position(|&byte| byte == b'\n').unwrap();
    for cut in header..FORMAT_1.len() {
        let report = play(&[&FORMAT_1[..cut], b"\0\0\n\n"].concat(), None).unwrap();
        assert_eq!(report.cut_off, !FORMAT_1[cut - 1..=cut].contains(&b'\n'), "at {cut}");
    }
}

/// Made by a real daemon.
#[test]
fn a_file_of_format_1_gives_its_verdicts() {
    let report = play(FORMAT_1, None).unwrap();
    let verdicts = report.verdicts.iter().map(|it| (it.job.as_str(), it.resource, it.cause));
    assert_eq!(Vec::from_iter(verdicts), [("canary", "disk", Cause::Shortage)]);
    assert!(!report.cut_off && report.only_recorded.is_empty());
}

proptest! {
    #![proptest_config(crate::seeded(48))]
    #[test]
    fn the_same_settings_give_the_same_verdicts_up_to_any_cut(
        rates in prop::collection::vec(0..150_u64, 1..8),
        text in prop::sample::select(&["", "memory.job_limit = '2.5x'", "memory.reserve = '20%'\nmax_time_over = '3s'\nmax_verdicts_per_minute = 1"][..]),
        share in 0.02..1.2_f64,
    ) {
        let (file, verdicts) = observe(&settings(text), &rates, 80);
        let kept = &file[..file.len().min((file.len() as f64 * share) as usize)];
        for config in [None, Some(text)] {
            let report = play(kept, config).unwrap();
            let whole_lines = kept.split(|&byte| byte == b'\n').filter(|line| serde_json::from_slice::<format::Line>(line).is_ok());
            prop_assert_eq!(report.steps as usize, whole_lines.count().saturating_sub(2));
            let expected = verdicts.iter().filter(|(second, _)| *second < report.steps);
            let expected: Vec<_> = expected.map(|(_, job)| format!("{}.0", job.0)).collect();
            prop_assert_eq!(jobs(&report.verdicts), expected);
            prop_assert!(report.verdicts.iter().all(|it| it.recorded.as_ref() == Some(&it.time)));
            prop_assert!(report.only_recorded.is_empty());
        }
    }
}
