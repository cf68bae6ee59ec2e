//! An admin who reloads the settings, and disarms the guard.

use std::time::Duration;

use super::story::Fault;
use super::world::World;
use crate::config::{Config, Mode};
use crate::guard::Input;

/// What the present daemon has been told.
#[derive(Default)]
pub struct Admin {
    observes: bool,
    has_disarmed: bool,
    has_broken_the_settings: bool,
}

impl Admin {
    pub fn has_it_enforce(&self) -> bool {
        !self.observes && !self.has_disarmed
    }

    pub fn config(&self, world: &World) -> Config {
        world.story.config(if self.observes { Mode::Observe } else { Mode::Enforce })
    }

    /// `None` once the daemon knows all.
    pub fn next_change(&mut self, world: &World) -> Option<Input> {
        let changes =
            |known: &mut bool, fault| std::mem::replace(known, world.has(fault)) != *known;
        if changes(&mut self.observes, Fault::ModeIsObserve) {
            Some(Input::Reload(Ok(Box::new(self.config(world)))))
        } else if changes(&mut self.has_disarmed, Fault::IsDisarmed) {
            Some(Input::Disarm(self.has_disarmed.then_some(Duration::from_hours(1))))
        } else if changes(&mut self.has_broken_the_settings, Fault::SettingsAreBroken) {
            Some(Input::Reload(Err("a line is wrong".into())))
        } else {
            None
        }
    }
}
