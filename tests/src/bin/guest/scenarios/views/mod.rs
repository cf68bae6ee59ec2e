//! What admins and owners can see afterwards: `top`, `explain`, `pool`, `replay` and the dashboard.

mod dashboard;
mod explain;
mod pool;
mod replay;
mod top;

use std::fs;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::Scenario;
use crate::harm::NO_HARM;
use crate::machine::{LOGS, sh};

/// For a file of requests. It would retitle and clear a terminal.
const HOSTILE_OWNER: &str = r#"owner = "e\u001b]0;x\u0007\u001b[2J\"\nve""#;

pub const PLAIN: &[Scenario] = &[
    ("view_top_in_a_terminal", NO_HARM, top::in_a_terminal),
    ("view_explain_a_shortage", NO_HARM, explain::a_shortage),
    ("view_replay_a_recording", NO_HARM, replay::a_recording),
    ("view_replay_up_to_a_full_disk", NO_HARM, replay::up_to_a_full_disk),
    ("view_dashboard_in_prometheus", NO_HARM, dashboard::in_prometheus),
];

pub const WITH_HTCONDOR: &[Scenario] = &[
    ("view_explain_fixes_a_held_job", NO_HARM, explain::fixes_a_held_job),
    ("view_pool_of_2000_nodes", NO_HARM, pool::of_2000_nodes),
];

fn json(line: &str) -> Result<Value> {
    Ok(serde_json::from_str(&sh(line)?)?)
}

/// `line` must print plain text with each of `phrases`, wherever its lines are wrapped.
pub fn says(line: &str, phrases: &[&str]) -> Result<String> {
    let text = sh(line)?;
    fs::write(format!("{LOGS}/said-{:x}.txt", text.len()), &text)?;
    let flat = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let missing = phrases.iter().find(|phrase| !flat.contains(**phrase));
    ensure!(missing.is_none(), "`{line}` lacks {missing:?}: {flat:.1500}");
    ensure!(!text.contains(|c: char| c.is_control() && c != '\n'), "`{line}` is not plain text");
    Ok(text)
}
