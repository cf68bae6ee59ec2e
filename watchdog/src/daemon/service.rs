//! Tells systemd that the daemon is up, and that its loop still turns.

use std::time::{Duration, Instant};

use sd_notify::NotifyState;
use tracing::warn;

const REPORT_EVERY: Duration = Duration::from_secs(1);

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
