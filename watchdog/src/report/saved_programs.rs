//! Keeps what the daemon has learned of each program, through restarts and reboots.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::guard::policy::programs::Runs;
use crate::state;

const FILE: &str = "/var/lib/condor-watchdog/programs.json";
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    programs: Vec<Runs>,
}

/// The inner error is an alarm.
pub fn load() -> io::Result<Result<Vec<Runs>, String>> {
    let stored = state::load::<Stored>(Path::new(FILE))?;
    Ok(stored.map(|stored| stored.map(|it| it.programs).unwrap_or_default()))
}

pub fn save(programs: Vec<Runs>) -> io::Result<()> {
    state::save(Path::new(FILE), &Stored { version: FORMAT_VERSION, programs })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_is_read() {
        let text = r#"{"version":1,"programs":[{"owner":"ann","executable":"sim","request":9,"peaks":[3,4]}]}"#;
        let stored: Stored = serde_json::from_str(text).unwrap();
        assert_eq!((stored.programs[0].program.request, stored.programs[0].peaks[1]), (9, 4));
    }
}
