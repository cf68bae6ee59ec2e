//! Undoes what a daemon has done, from its records alone. A damaged record stops none of that.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

use super::changes::{CPU_MAX, Changes, Restored, SWAP_MAX};
use super::parents::{self, Parents};
use super::{slowing, threads};
use crate::model::CgroupId;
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
    /// What could not be undone. Its records stay.
    pub failures: Vec<String>,
}

/// It needs no daemon. The probes of one that is still running stay attached.
pub fn release() -> Released {
    let mut released = Released::default();
    if let Some(all) = released.unless_it_fails(PinnedProbes::all()) {
        expire(&all);
        let (live, rest): (Vec<_>, _) =
            all.into_iter().partition(|it| it.has_a_daemon() && !it.is_own());
        released.detach(rest);
        if live.is_empty() {
            pins::forget_the_file_record();
            slowing::remove_the_standing_quota();
        }
    }
    released.restore_settings(|_, _| true);
    released.resume_processes(|_| true);
    released
}

/// For a daemon whose own probes now brake. The ban on swap stays in force, and so do the pauses
/// for which `is_own` holds.
pub(super) fn take_over(is_own: impl Fn(CgroupId) -> bool) -> Released {
    let mut released = Released::default();
    let mut earlier = released.unless_it_fails(PinnedProbes::all()).unwrap_or_default();
    earlier.retain(|it| !it.is_own());
    expire(&earlier);
    released.detach(earlier);
    released.restore_settings(|cgroup, setting| setting != SWAP_MAX && !is_own(cgroup));
    released.resume_processes(|cgroup| !is_own(cgroup));
    released
}

/// Whether their daemon has been killed, but is still there.
pub fn has_a_dying_daemon(probes: &PinnedProbes) -> bool {
    probes.process().is_some_and(|process| threads::is_dying(process.pid))
}

/// Ends all slowing, so that each job drops the kernel's locks. The probes still brake it.
pub fn give_the_jobs_their_time() -> Released {
    let mut released = Released::default();
    released.restore_settings(|_, setting| setting == CPU_MAX);
    released
}

/// This comes first, or a probe would stop a resumed job again.
fn expire(probes: &[PinnedProbes]) {
    probes.iter().for_each(PinnedProbes::expire);
    if !probes.is_empty() {
        thread::sleep(PROBES_FINISH);
    }
}

impl Released {
    pub fn unless_failed(self) -> Result<Self> {
        anyhow::ensure!(self.failures.is_empty(), self.failures.join("; "));
        Ok(self)
    }

    fn unless_it_fails<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.failures.push(format!("{error:#}"))).ok()
    }

    fn detach(&mut self, probes: Vec<PinnedProbes>) {
        for set in probes {
            self.unless_it_fails(set.detach());
        }
    }

    fn restore_settings(&mut self, is_wanted: impl Fn(CgroupId, &str) -> bool) {
        for outcome in Changes::default().restore_all(is_wanted) {
            match self.unless_it_fails(outcome) {
                None | Some(Restored::Nothing) => {}
                Some(Restored::AsNoted) => self.settings += 1,
                Some(Restored::FromDamage { alarm, was_reset }) => {
                    self.settings += usize::from(was_reset);
                    self.alarms.push(alarm);
                }
            }
        }
    }

    fn resume_processes(&mut self, is_wanted: impl Fn(CgroupId) -> bool) {
        let Some(Some(mut stops)) = self.unless_it_fails(Stops::pinned()) else { return };
        let mut parents = Parents::default();
        for (key, stop) in stops.list().into_iter().filter(|(_, it)| is_wanted(CgroupId(it.job))) {
            let resumed = parents::resume(key, stop, &mut parents)
                .with_context(|| format!("resuming process {}", key.pid));
            if let Some(was_there) = self.unless_it_fails(resumed) {
                self.processes += usize::from(was_there);
                stops.remove(&key);
            }
        }
        parents.wake();
    }
}
