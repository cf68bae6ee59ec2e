//! Makes a cgroup sleep as it takes memory, even inside a long call that no signal or freezer reaches.

use std::thread::{self, JoinHandle};

use anyhow::{Result, ensure};

use super::changes::{Changes, MEMORY_HIGH, unless_gone, warn_unless_done};
use crate::model::Cgroup;

/// The thread that sets the limit, while there is one to undo.
#[derive(Default)]
pub struct MemoryThrottle(Option<JoinHandle<()>>);

impl MemoryThrottle {
    pub fn apply(&mut self, changes: &Changes, cgroup: &Cgroup) -> Result<()> {
        if self.0.is_none() {
            let (changes, cgroup) = (changes.clone(), cgroup.clone());
            // The write blocks while the kernel reclaims.
            self.0 = Some(thread::Builder::new().spawn(move || {
                let outcome = unless_gone(changes.set(&cgroup, MEMORY_HIGH, "0"));
                warn_unless_done(&cgroup, "throttle", outcome);
            })?);
        }
        Ok(())
    }

    pub fn lift(&mut self, changes: &Changes, cgroup: &Cgroup) -> Result<()> {
        if let Some(write) = &self.0 {
            ensure!(write.is_finished(), "the kernel is still reclaiming its memory");
            changes.restore(cgroup, MEMORY_HIGH)?;
            self.0 = None;
        }
        Ok(())
    }
}
