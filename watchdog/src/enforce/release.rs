//! Undoes what a daemon has done, from its records alone. A damaged record stops none of that.

use std::thread;
use std::time::Duration;

use super::changes::{self, Restored, SWAP_MAX};
use super::parents::Parents;
use super::signals;
use crate::probes::Stops;
use crate::probes::pins::{self, PinnedProbes};

/// A probe that had just read its lines may still send one signal.
const PROBES_FINISH: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Released {
    pub processes: usize,
    pub settings: usize,
    /// What was wrong with the records.
    pub alarms: Vec<String>,
    /// What could not be undone.
    pub failures: Vec<String>,
}

/// It needs no daemon. The probes of one that is still running stay attached.
pub fn release() -> Released {
    let all = PinnedProbes::all();
    expire(&all);
    let (live, rest): (Vec<_>, _) =
        all.into_iter().partition(|it| it.has_a_daemon() && !it.is_own());
    rest.into_iter().for_each(PinnedProbes::detach);
    if live.is_empty() {
        pins::forget_the_file_record();
    }
    resume_all(|_| true)
}

/// For a daemon whose own probes now brake. The ban on swap stays in force.
pub fn take_over() -> Released {
    let earlier: Vec<_> = PinnedProbes::all().into_iter().filter(|it| !it.is_own()).collect();
    expire(&earlier);
    earlier.into_iter().for_each(PinnedProbes::detach);
    resume_all(|setting| setting != SWAP_MAX)
}

/// This comes first, or a probe would stop a resumed job again.
fn expire(probes: &[PinnedProbes]) {
    probes.iter().for_each(PinnedProbes::expire);
    if !probes.is_empty() {
        thread::sleep(PROBES_FINISH);
    }
}

fn resume_all(is_to_restore: fn(&str) -> bool) -> Released {
    let mut released = Released::default();
    for outcome in changes::restore_all(is_to_restore) {
        match outcome {
            Ok(Restored::Nothing) => {}
            Ok(Restored::AsNoted) => released.settings += 1,
            Ok(Restored::FromDamage { alarm, was_reset }) => {
                released.settings += usize::from(was_reset);
                released.alarms.push(alarm);
            }
            Err(error) => released.failures.push(format!("{error:#}")),
        }
    }
    match Stops::pinned() {
        Ok(None) => {}
        Ok(Some(mut stops)) => {
            let notes = stops.list();
            released.processes = signals::resume(&mut stops, notes, &mut Parents::default());
        }
        Err(error) => released.failures.push(format!("{error:#}")),
    }
    released
}

impl Released {
    pub fn unless_failed(self) -> anyhow::Result<Self> {
        anyhow::ensure!(self.failures.is_empty(), self.failures.join("; "));
        Ok(self)
    }
}
