//! Slows a cgroup that grows on inside one long call, where no signal or freezer reaches it.

use tokio::task::JoinHandle;

use super::changes::{self, CPU_MAX, MEMORY_HIGH, unless_gone, warn_unless_done};
use crate::model::{Cgroup, ThrottleStage};

/// Each setting that is in force, with the task that writes it.
#[derive(Default)]
pub struct Throttle(Vec<(Cgroup, &'static str, JoinHandle<()>)>);

impl Throttle {
    pub fn add(&mut self, cgroup: &Cgroup, stage: ThrottleStage) {
        let (setting, value) = match stage {
            ThrottleStage::Memory => (MEMORY_HIGH, "0"),
            ThrottleStage::Processor => (CPU_MAX, "1000 100000"),
        };
        let target = cgroup.clone();
        // A write to `memory.high` blocks while the kernel reclaims.
        let write = tokio::task::spawn_blocking(move || {
            warn_unless_done(
                &target,
                "throttle",
                unless_gone(changes::set(&target, setting, value)),
            );
        });
        self.0.push((cgroup.clone(), setting, write));
    }

    pub fn lift(&mut self) {
        for (cgroup, setting, write) in self.0.drain(..) {
            tokio::spawn(async move {
                let _ = write.await;
                warn_unless_done(&cgroup, "unthrottle", changes::restore(&cgroup, setting));
            });
        }
    }
}
