//! A time in which the watchdog touches nothing, and its record on disk.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::state::{self, STATE_DIRECTORY, unless_missing};

pub const LONGEST: Duration = Duration::from_hours(30 * 24);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Disarmament {
    /// Seconds since 1970.
    since: u32,
    seconds: u32,
}

fn path() -> PathBuf {
    Path::new(STATE_DIRECTORY).join("disarmed.json")
}

fn clock() -> u32 {
    state::seconds_since_1970() as u32
}

impl Disarmament {
    pub fn starting_now(length: Duration) -> Self {
        Self { since: clock(), seconds: length.as_secs_f64().ceil() as u32 }
    }

    /// Never more than was asked for, even if the clock has been set back.
    pub fn left(self) -> Duration {
        Duration::from_secs(self.seconds.saturating_sub(clock().saturating_sub(self.since)).into())
    }

    /// The inner error is an alarm.
    pub fn load() -> std::io::Result<Result<Option<Self>, String>> {
        state::load(&path())
    }

    /// `None` removes the record.
    pub fn store(disarmament: Option<Self>) -> Result<()> {
        match disarmament {
            Some(disarmament) => state::save(&path(), &disarmament),
            None => unless_missing(fs::remove_file(path())).map(drop),
        }
        .with_context(|| format!("cannot write {}", path().display()))
    }
}

pub fn show_end(left: Duration) -> String {
    humantime::format_rfc3339_seconds(SystemTime::now() + left).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_runs_out_and_a_clock_set_back_does_not_lengthen_it() {
        let minutes_left = |since| Disarmament { since, seconds: 7230 }.left().as_secs() / 60;
        let now = clock();
        assert_eq!([now, now - 3600, now - 9000, now + 9000].map(minutes_left), [120, 60, 0, 120]);
    }
}
