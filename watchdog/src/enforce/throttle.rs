//! Slows a paused job that grows on inside one long call, where no signal or freezer reaches it.

use tokio::task::JoinHandle;

use super::changes::{self, unless_gone};
use super::report;
use crate::model::{Bytes, Cgroup};

/// Each setting, its value, and the growth while paused that calls for it.
const STAGES: [(&str, &str, Bytes); 2] = [
    // Past this, the kernel makes the job sleep inside the call. Linux 5.10 waits for its end.
    ("memory.high", "0", Bytes::mib(8)),
    // 1% of a core. A last resort, as the job may hold kernel locks while it waits.
    ("cpu.max", "1000 100000", Bytes::mib(40)),
];

pub struct Throttle {
    cgroup: Cgroup,
    lowest: u64,
    highest: u64,
    /// One for each stage that is in force.
    writes: Vec<JoinHandle<()>>,
}

impl Throttle {
    pub fn new(cgroup: &Cgroup, memory: u64) -> Self {
        Self { cgroup: cgroup.clone(), lowest: memory, highest: memory, writes: Vec::new() }
    }

    pub fn follow(&mut self, memory: u64) {
        self.highest = self.highest.max(memory);
        if memory + STAGES[0].2.0 < self.highest {
            // It is being killed, and freeing its memory takes CPU time.
            self.lift();
            (self.lowest, self.highest) = (memory, memory);
        }
        if let Some(&(setting, value, growth)) = STAGES.get(self.writes.len())
            && memory > self.lowest + growth.0
        {
            let cgroup = self.cgroup.clone();
            // A write to `memory.high` blocks while the kernel reclaims.
            self.writes.push(tokio::task::spawn_blocking(move || {
                report(&cgroup, "throttle", unless_gone(changes::set(&cgroup, setting, value)));
            }));
        }
    }

    pub fn is_on(&self) -> bool {
        !self.writes.is_empty()
    }

    pub fn lift(&mut self) {
        for (write, (setting, ..)) in self.writes.drain(..).zip(STAGES) {
            let cgroup = self.cgroup.clone();
            tokio::spawn(async move {
                let _ = write.await;
                report(&cgroup, "unthrottle", changes::restore(&cgroup, setting));
            });
        }
    }
}
