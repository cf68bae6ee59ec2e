//! Tells systemd that the daemon is up, and that its loop still turns.

use std::time::{Duration, Instant};
use std::{env, fmt};

use sd_notify::NotifyState;
use tracing::warn;

use crate::state::is_exhaustion;

const REPORT_EVERY: Duration = Duration::from_secs(1);

/// Marks an error that another start would only repeat. Its exit code keeps systemd from trying.
#[derive(Debug)]
pub struct CannotStart;

impl fmt::Display for CannotStart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("cannot start, and is not restarted until this is mended")
    }
}

impl CannotStart {
    /// A lack of memory or descriptors passes. Outside systemd, nobody tries again in any case.
    pub fn unless_passing(error: anyhow::Error) -> anyhow::Error {
        let may_pass = error.chain().filter_map(|cause| cause.downcast_ref()).any(is_exhaustion);
        if may_pass || env::var_os("NOTIFY_SOCKET").is_none() { error } else { error.context(Self) }
    }
}

#[derive(Default)]
pub struct Service {
    reported: Option<Instant>,
}

impl Service {
    /// Does nothing outside systemd.
    pub fn report_step(&mut self, now: Instant) {
        let state = match self.reported {
            None => NotifyState::Ready,
            Some(then) if now - then >= REPORT_EVERY => NotifyState::Watchdog,
            Some(_) => return,
        };
        self.reported = Some(now);
        if let Err(error) = sd_notify::notify(&[state]) {
            warn!("cannot reach systemd: {error}");
        }
    }
}
