//! What an admin changes while the daemon runs: its settings, and whether it is armed.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::Guard;
use super::effect::Effect;
use super::schedule::Call;
use crate::config::Config;
use crate::model::Entry;

impl Guard {
    pub(super) fn reload(
        &mut self,
        config: Result<Box<Config>, String>,
        effects: &mut Vec<Effect>,
    ) {
        let enforced_before = self.node.enforces();
        let outcome = config
            .and_then(|config| self.reconfigure(*config).map_err(|error| format!("{error:#}")));
        self.config_error = outcome.err();
        match &self.config_error {
            Some(error) => {
                effects.push(Entry::alarm(format!("keeping the old settings: {error}")).into());
            }
            None => {
                let mode = format!("{:?}", self.node.config.mode).to_lowercase();
                let message = format!("the settings were reloaded; the mode is {mode}");
                // The scheduler's own limits may follow them.
                self.discovery.has_news = true;
                effects.extend([Effect::Reconfigured, Entry::notice(message).into()]);
            }
        }
        self.follow_the_mode(enforced_before);
    }

    /// Changes nothing unless all of it can be changed.
    fn reconfigure(&mut self, config: Config) -> Result<()> {
        let present = &self.node.config;
        ensure!(config.scheduler == present.scheduler, "a change to [scheduler] takes a restart");
        ensure!(config.gate == present.gate, "a change to gate takes a restart");
        self.node.reconfigure(config)?;
        self.policy.rules = self.node.config.rules();
        Ok(())
    }

    pub(super) fn disarm(
        &mut self,
        length: Option<Duration>,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) {
        let enforced_before = self.node.enforces();
        let was_disarmed = self.node.disarmed_until.is_some();
        self.node.disarmed_until = length.filter(|left| !left.is_zero()).map(|left| now + left);
        if let Some(end) = self.node.end_of_disarmament(now) {
            effects.push(Entry::notice(format!("disarmed until {end}")).into());
        } else if was_disarmed {
            effects.push(Entry::notice("armed again").into());
        }
        self.follow_the_mode(enforced_before);
    }

    pub(super) fn rearm_if_due(&mut self, now: Instant, effects: &mut Vec<Effect>) {
        if self.node.disarmed_until.is_some_and(|until| until <= now) {
            self.disarm(None, now, effects);
            // A clock that is set back could otherwise bring it to life again.
            effects.push(Effect::ForgetDisarmament);
        }
    }

    /// The next step resumes the jobs, and changes or restores the swap limit.
    fn follow_the_mode(&mut self, enforced_before: bool) {
        self.discovery.expect_changes();
        self.steps.call(Call::AtOnce);
        if !self.node.enforces() {
            self.escalation.drop_inherited();
        }
        if self.node.enforces() != enforced_before {
            self.node.roster.jobs.values_mut().for_each(|job| job.forget_verdict());
        }
    }
}
