//! What worked with the released build, e372256, still works. That build wrote the files in
//! `released`. The scenarios named `compatible_` check those that need a daemon or HTCondor.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::{Value, json};

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released")
}

fn fixture(name: &str) -> String {
    fs::read_to_string(fixtures().join(name)).expect("a fixture cannot be read")
}

fn run(arguments: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_condor-watchdog"));
    command.args(arguments.split(' ')).current_dir(fixtures());
    command.output().expect("the program does not start")
}

fn output_of(arguments: &str) -> String {
    let output = run(arguments);
    assert!(output.status.success(), "`{arguments}`: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

/// What `released` has and `present` has not. An object may gain fields, but a list may not grow.
fn losses(path: &str, released: &Value, present: &Value) -> Vec<String> {
    let mut lost = Vec::new();
    match (released, present) {
        (Value::Object(old), Value::Object(new)) => {
            for (name, old) in old {
                let path = format!("{path}.{name}");
                match new.get(name) {
                    Some(new) => lost.extend(losses(&path, old, new)),
                    None => lost.push(format!("{path} is gone")),
                }
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            for (index, (old, new)) in old.iter().zip(new).enumerate() {
                lost.extend(losses(&format!("{path}[{index}]"), old, new));
            }
        }
        _ if released == present => {}
        _ => lost.push(format!("{path} was {released}, and is {present}")),
    }
    lost
}

#[test]
fn an_addition_is_no_loss_but_a_removal_a_rename_or_a_change_is() {
    let released = json!({"jobs": [{"owner": null, "used": 1}]});
    let lost = |present| losses("", &released, &present);
    assert!(lost(json!({"jobs": [{"owner": null, "used": 1, "new": 2}], "new": 3})).is_empty());
    assert_eq!(lost(json!({"jobs": [{"user": null, "used": 1}]})), [".jobs[0].owner is gone"]);
    assert_eq!(
        lost(json!({"jobs": [{"owner": null, "used": 2}]})),
        [".jobs[0].used was 1, and is 2"]
    );
    assert_eq!(lost(json!({"jobs": []})).len(), 1);
}

/// Arguments are read in order, so a closing `--help` succeeds only if all before it are known,
/// and then nothing is carried out.
#[test]
fn each_command_and_flag_is_still_accepted() {
    let is_accepted = |line: &str| run(&format!("{line} --help")).status.success();
    let lines = fixture("commands.txt");
    let refused: Vec<_> = lines.lines().filter(|line| !is_accepted(line)).collect();
    assert_eq!(refused, [""; 0]);
    for unknown in ["no-such-command", "status --no-such-flag", "status --json VALUE"] {
        assert!(!is_accepted(unknown), "`{unknown}` is accepted, so this test shows nothing");
    }
}

/// It takes two files to set every key, since `hold_after` needs HTCondor and the keys of
/// `[scheduler]` need its absence.
#[test]
fn each_setting_keeps_its_value() {
    for file in ["config-htcondor.toml", "config-cgroup.toml"] {
        let settings = |text: String| toml::from_str::<Value>(&text).expect("it is not TOML");
        let in_effect = settings(output_of(&format!("check-config {file}")));
        assert_eq!(losses(file, &settings(fixture(file)), &in_effect), [""; 0]);
    }
}

#[test]
fn the_recording_replays_to_the_same_verdicts_and_fields() {
    for (options, report) in
        [("--json", "replay.json"), ("--json --config config-cgroup.toml", "replay-other.json")]
    {
        let parse = |text: String| serde_json::from_str::<Value>(&text).expect("it is not JSON");
        let present = parse(output_of(&format!("replay recording.jsonl {options}")));
        assert_eq!(losses(report, &parse(fixture(report)), &present), [""; 0]);
    }
}

/// The wording is no promise. To accept a change, run this with `INSTA_UPDATE=always`.
#[test]
fn the_replay_reads_as_a_table() {
    insta::assert_snapshot!(output_of("replay recording.jsonl --config config-cgroup.toml"));
}
