//! Decides when to throttle a job that grows on inside one long call, where no signal or freezer
//! reaches it.

use crate::guard::tuning::{LAG_OF_EACH_CPU, SLOW_TOO_AFTER, THROTTLE_AFTER};

#[derive(Default)]
pub struct Throttle {
    /// The job's memory when it was first followed, and the most since.
    range: Option<(u64, u64)>,
    /// The part of that range which is sure to be growth.
    growth: u64,
}

impl Throttle {
    pub fn is_on(&self) -> bool {
        self.growth > THROTTLE_AFTER.0
    }

    pub fn needs_slowing_too(&self) -> bool {
        self.growth > SLOW_TOO_AFTER.0
    }

    /// Takes the job's latest memory use. That can move by its lag alone, as the kernel catches up.
    pub fn follow(&mut self, memory: u64, cpus: u32) {
        let lag = LAG_OF_EACH_CPU.0 * u64::from(cpus);
        let (first, highest) = self.range.get_or_insert((memory, memory));
        *highest = memory.max(*highest);
        self.growth = (*highest - *first).saturating_sub(lag.saturating_sub(THROTTLE_AFTER.0));
        if memory + THROTTLE_AFTER.0.max(lag) < *highest {
            *self = Self::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of the two stages are in force after each of these figures, in MiB.
    fn stages<const N: usize>(cpus: u32, figures: [u64; N]) -> [u8; N] {
        let mut throttle = Throttle::default();
        figures.map(|mib| {
            throttle.follow(mib << 20, cpus);
            u8::from(throttle.is_on()) + u8::from(throttle.needs_slowing_too())
        })
    }

    #[test]
    fn the_lag_of_512_cpus_is_no_growth() {
        assert_eq!(stages(512, [1000, 1128, 1000, 1129]), [0, 0, 0, 1]);
    }

    #[test]
    fn each_stage_takes_more_growth_and_a_dying_job_is_let_go() {
        assert_eq!(stages(2, [100, 108, 109, 140, 141, 500, 491]), [0, 0, 1, 1, 2, 2, 0]);
    }
}
