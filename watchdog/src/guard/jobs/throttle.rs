//! Decides when to slow a paused job that grows on inside one long call, where no signal or freezer
//! reaches it.

use crate::model::{Bytes, ThrottleStage};

/// Each stage, and the growth while paused that calls for it.
const STAGES: [(ThrottleStage, Bytes); 2] =
    [(ThrottleStage::Memory, Bytes::mib(8)), (ThrottleStage::Processor, Bytes::mib(40))];
/// A job whose memory falls by this much is being killed, and freeing the rest takes CPU time.
const DYING_AFTER: Bytes = Bytes::mib(8);

/// `memory.stat` leaves out up to 64 pages of each CPU.
const LAG_OF_EACH_CPU: Bytes = Bytes::kib(256);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThrottleChange {
    Add(ThrottleStage),
    Lift,
}

#[derive(Default)]
pub struct Throttle {
    /// The job's memory when it was first followed, and the most since.
    range: Option<(u64, u64)>,
    stages_in_force: usize,
}

impl Throttle {
    pub fn is_on(&self) -> bool {
        self.stages_in_force > 0
    }

    /// Takes the job's latest memory use. That can move by its lag alone, as the kernel catches up.
    pub fn follow(&mut self, memory: u64, cpus: u32) -> Option<ThrottleChange> {
        let lag = LAG_OF_EACH_CPU.0 * u64::from(cpus);
        let (first, highest) = self.range.get_or_insert((memory, memory));
        *highest = memory.max(*highest);
        if memory + DYING_AFTER.0.max(lag) < *highest {
            return self.reset();
        }
        let &(stage, growth) = STAGES.get(self.stages_in_force)?;
        if memory <= *first + growth.0 + lag.saturating_sub(STAGES[0].1.0) {
            return None;
        }
        self.stages_in_force += 1;
        Some(ThrottleChange::Add(stage))
    }

    pub fn reset(&mut self) -> Option<ThrottleChange> {
        std::mem::take(self).is_on().then_some(ThrottleChange::Lift)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lag_of_512_cpus_is_no_growth() {
        let mut throttle = Throttle::default();
        let changes = [1000, 1128, 1000, 1129].map(|mib| throttle.follow(mib << 20, 512));
        assert_eq!(changes, [None, None, None, Some(ThrottleChange::Add(ThrottleStage::Memory))]);
    }

    #[test]
    fn each_stage_takes_more_growth_and_a_dying_job_is_let_go() {
        let mut throttle = Throttle::default();
        let changes = [100, 108, 109, 140, 141, 500, 491].map(|mib| throttle.follow(mib << 20, 2));
        let [memory, processor] = STAGES.map(|(stage, _)| Some(ThrottleChange::Add(stage)));
        assert_eq!(
            changes,
            [None, None, memory, None, processor, None, Some(ThrottleChange::Lift)]
        );
    }
}
