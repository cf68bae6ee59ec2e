//! Decides when to throttle a job that grows on inside one long call, where no signal or freezer
//! reaches it.

use crate::model::Bytes;

/// After this much growth, the kernel makes it sleep as it takes memory.
const MEMORY_AFTER: Bytes = Bytes::mib(8);
/// Linux 5.10 puts that sleep off until the call's end, so even a frozen job is then slowed too.
const PROCESSOR_AFTER: Bytes = Bytes::mib(40);
/// A job whose memory falls by this much is being killed, and freeing the rest takes CPU time.
const DYING_AFTER: Bytes = Bytes::mib(8);

/// `memory.stat` leaves out up to 64 pages of each CPU.
const LAG_OF_EACH_CPU: Bytes = Bytes::kib(256);

#[derive(Default)]
pub struct Throttle {
    /// The job's memory when it was first followed, and the most since.
    range: Option<(u64, u64)>,
    /// The part of that range which is sure to be growth.
    growth: u64,
}

impl Throttle {
    pub fn is_on(&self) -> bool {
        self.growth > MEMORY_AFTER.0
    }

    pub fn needs_slowing_too(&self) -> bool {
        self.growth > PROCESSOR_AFTER.0
    }

    /// Takes the job's latest memory use. That can move by its lag alone, as the kernel catches up.
    pub fn follow(&mut self, memory: u64, cpus: u32) {
        let lag = LAG_OF_EACH_CPU.0 * u64::from(cpus);
        let (first, highest) = self.range.get_or_insert((memory, memory));
        *highest = memory.max(*highest);
        self.growth = (*highest - *first).saturating_sub(lag.saturating_sub(MEMORY_AFTER.0));
        if memory + DYING_AFTER.0.max(lag) < *highest {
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
