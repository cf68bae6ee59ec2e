//! `release`, and the keeper that runs it once no daemon has lasted for half a minute.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use crate::enforce::{self, Released};
use crate::guard::tuning::{ABOUT_TO_LAPSE, KEEPER_PATIENCE, STEADY_AFTER};
use crate::probes::pins::PinnedProbes;
use crate::process;

const LOOK_EVERY: Duration = Duration::from_secs(1);

pub fn now() -> Result<()> {
    process::require_root("resuming jobs")?;
    report(enforce::release())
}

fn report(released: Released) -> Result<()> {
    for alarm in &released.alarms {
        eprintln!("condor-watchdog: {alarm}");
    }
    let Released { processes, settings, .. } = released.unless_failed()?;
    let report = format!("processes resumed: {processes}, cgroup settings restored: {settings}");
    Ok(writeln!(io::stdout(), "{report}")?)
}

/// It also releases as it is stopped, which systemd does when it stops the daemon for good.
pub async fn when_no_daemon_lasts() -> Result<()> {
    process::require_root("resuming jobs")?;
    let mut terminate = signal(SignalKind::terminate())?;
    let (mut watch, mut is_released) = (Watch::new(), false);
    let mut was_dying = None;
    // After an upgrade, systemd starts the new program in place of this one.
    while std::env::current_exe()?.exists() {
        let is_stopped = tokio::time::timeout(LOOK_EVERY, terminate.recv()).await.is_ok();
        let all = match PinnedProbes::all() {
            Ok(all) => all,
            Err(error) if is_stopped => return Err(error),
            Err(_) => continue,
        };
        is_released &= all.is_empty();
        // A thread that waits for a slowed job's lock keeps a killed daemon from ending, and so the
        // next from starting. Nobody gives that job its ticks any more.
        let dying = all.iter().find(|probes| enforce::has_a_dying_daemon(probes)).cloned();
        if dying.is_some() && dying == was_dying {
            let released = enforce::give_the_jobs_their_time();
            if released.settings > 0 {
                eprintln!("condor-watchdog: the daemon cannot end, so no job is slowed any longer");
                report(released).unwrap_or_else(complain);
            }
        }
        was_dying = dying;
        // Such a daemon is gone or hung, and one that hangs in the kernel cannot even be killed.
        let has_made_no_step =
            |probes: &PinnedProbes| probes.time_left().is_some_and(|left| left < ABOUT_TO_LAPSE);
        let on_guard = all.iter().find(|probes| probes.has_a_daemon());
        let is_overdue = watch.look(on_guard.cloned(), Instant::now());
        let is_abandoned = on_guard.is_none() && (is_stopped || (is_overdue && !is_released));
        if is_abandoned || all.iter().any(has_made_no_step) {
            is_released = now().map_err(complain).is_ok();
        }
        if is_stopped {
            break;
        }
    }
    Ok(())
}

fn complain(error: anyhow::Error) {
    eprintln!("condor-watchdog: {error:#}");
}

struct Watch<Daemon> {
    /// The last one that was seen on guard, and when it first was.
    last: Option<(Daemon, Instant)>,
    unsteady_since: Option<Instant>,
}

impl<Daemon: PartialEq> Watch<Daemon> {
    fn new() -> Self {
        Self { last: None, unsteady_since: None }
    }

    /// Returns whether no daemon has lasted for too long.
    fn look(&mut self, on_guard: Option<Daemon>, now: Instant) -> bool {
        match (on_guard, &self.last) {
            (Some(daemon), Some((last, since))) if daemon == *last => {
                self.unsteady_since.take_if(|_| now - *since >= STEADY_AFTER);
            }
            (Some(daemon), _) => {
                // One can follow another between two looks. The first one's start is no crash.
                let had_one = self.last.replace((daemon, now)).is_some();
                self.unsteady_since = had_one.then(|| self.unsteady_since.unwrap_or(now));
            }
            (None, _) => _ = self.unsteady_since.get_or_insert(now),
        }
        self.unsteady_since.is_some_and(|since| now - since >= KEEPER_PATIENCE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes which daemon is on guard in each second.
    fn first_overdue(on_guard: impl Fn(u64) -> Option<u64>) -> Option<u64> {
        let (mut watch, start) = (Watch::new(), Instant::now());
        (0..200).find(|&second| watch.look(on_guard(second), start + Duration::from_secs(second)))
    }

    #[test]
    fn a_daemon_that_stays_away_or_keeps_crashing_is_given_up_within_30_s() {
        assert_eq!(first_overdue(|second| (second < 50).then_some(0)), Some(76));
        assert_eq!(first_overdue(|_| None), Some(26));
        assert_eq!(first_overdue(|second| (20..25).contains(&second).then_some(0)), Some(51));
        assert_eq!(first_overdue(|second| (second % 8 < 5).then_some(second / 8)), Some(31));
    }

    #[test]
    fn one_that_comes_back_and_lasts_is_not() {
        assert_eq!(first_overdue(|second| (second % 20 < 15).then_some(second / 20)), None);
    }
}
