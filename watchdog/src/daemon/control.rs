//! What an admin changes while the daemon runs: its settings, and whether it is armed.

use std::time::Instant;

use anyhow::{Result, ensure};
use tracing::warn;

use super::{Daemon, Finished};
use crate::config::Config;
use crate::disarmament::{self, Disarmament};

impl Daemon {
    pub(super) fn start_reload(&self) {
        let (source, results) = (self.source.clone(), self.results.clone());
        tokio::task::spawn_blocking(move || {
            results.blocking_send(Finished::Reload(source.reload().map(Box::new))).is_ok()
        });
    }

    pub(super) fn finish_reload(&mut self, config: Result<Box<Config>>) {
        let enforced = self.node.enforces();
        self.config_error =
            config.and_then(|it| self.reconfigure(*it)).err().map(|error| format!("{error:#}"));
        match &self.config_error {
            Some(error) => self.announcer.alarm(format!("keeping the old settings: {error}")),
            None => {
                let mode = format!("{:?}", self.node.config.mode).to_lowercase();
                self.announcer.notice(format!("the settings were reloaded; the mode is {mode}"));
            }
        }
        self.settle_in(enforced);
    }

    /// Changes nothing unless all of it can be changed.
    fn reconfigure(&mut self, config: Config) -> Result<()> {
        ensure!(
            config.scheduler == self.node.config.scheduler,
            "a change to [scheduler] takes a restart"
        );
        ensure!(config.gate == self.node.config.gate, "a change to gate takes a restart");
        let reserves = self.node.reserves_under(&config)?;
        self.exporter.configure(&config.metrics);
        // A file that appeared after the start is from now on missed if it goes.
        self.source = self.source.renewed();
        self.policy.rules = config.rules();
        self.node.reconfigure(config, reserves);
        Ok(())
    }

    pub(super) fn disarm(&mut self, disarmament: Option<Disarmament>) {
        let enforced = self.node.enforces();
        let left = disarmament.map(Disarmament::left).filter(|left| !left.is_zero());
        let before =
            std::mem::replace(&mut self.node.disarmed_until, left.map(|it| Instant::now() + it));
        match (left, before) {
            (Some(left), _) => {
                self.announcer.notice(format!("disarmed until {}", disarmament::show_end(left)));
            }
            (None, Some(_)) => self.announcer.notice("armed again".into()),
            (None, None) => {}
        }
        self.settle_in(enforced);
    }

    pub(super) fn rearm_if_due(&mut self, now: Instant) {
        if self.node.disarmed_until.is_some_and(|until| until <= now) {
            self.disarm(None);
            // Or a clock that is set back could bring it to life again.
            tokio::task::spawn_blocking(|| {
                Disarmament::store(None).inspect_err(|error| warn!("{error:#}"))
            });
        }
    }

    /// The next step resumes the jobs, and changes or restores the swap limit.
    fn settle_in(&mut self, enforced_before: bool) {
        self.discovery.expect_changes();
        if !self.node.enforces() {
            self.docket.take_inherited();
        }
        if self.node.enforces() != enforced_before {
            self.node.roster.jobs.values_mut().for_each(|job| job.forget_verdict());
        }
    }
}
