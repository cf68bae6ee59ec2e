//! How much memory can be lent, and who is a borrower. The daemon and `capacity` both go by this.
//!
//! A further job starts if its whole request fits into the room. Only then is it expected to reach
//! what earlier runs of its program did. What it has used itself can raise that, but never lower it:
//! a job may rest for an hour, and grow tenfold in a minute.

use std::time::Duration;

use super::programs::{Expectation, Programs};
use crate::guard::tuning::CAUTION_HALVES_IN;
use crate::model::{Program, Reserve};

/// One claimed slot.
#[derive(Clone, Copy)]
pub struct Tenant<'a> {
    pub request: u64,
    /// `None` if it has no job just now, or that is not known.
    pub program: Option<&'a Program>,
    pub peak_so_far: u64,
}

#[derive(Default)]
pub struct Lender {
    pub programs: Programs,
    /// After the last eviction, and when that was.
    held_back: (f64, Duration),
}

/// How many of these requests fit into real memory, the oldest first. Older ones only ever leave, so
/// a job that is among them stays so.
pub fn guaranteed(requests: impl Iterator<Item = u64>, real: u64) -> usize {
    let mut sum = 0;
    let fits = |request: &u64| {
        sum += request;
        sum <= real
    };
    requests.take_while(fits).count()
}

/// What the jobs can have together without making the node short. `used` is what they have now.
pub fn usable(real: u64, headroom: u64, used: u64, reserve: Reserve) -> u64 {
    real.min((headroom + used).saturating_sub(reserve.recovered()))
}

impl Lender {
    pub fn new(programs: Programs) -> Self {
        Self { programs, ..Self::default() }
    }

    fn expect(&self, tenant: Tenant) -> Expectation {
        let usual = tenant.program.map(|program| self.programs.expect(program));
        let usual = usual.unwrap_or(Expectation::exactly(tenant.request));
        Expectation { mean: usual.mean.max(tenant.peak_so_far as f64), ..usual }
    }

    fn held_back(&self, time: Duration) -> f64 {
        let (amount, since) = self.held_back;
        amount / (time - since).div_duration_f64(CAUTION_HALVES_IN).exp2()
    }

    /// The margin is one standard deviation of the sum. More is not needed, as the jobs seldom peak
    /// together, and the last one to start had room for its whole request.
    pub fn room<'a>(
        &self,
        usable: u64,
        tenants: impl Iterator<Item = Tenant<'a>>,
        time: Duration,
    ) -> i64 {
        let (mut sum, mut variance) = (0.0, 0.0);
        for expected in tenants.map(|tenant| self.expect(tenant)) {
            sum += expected.mean;
            variance += expected.variance;
        }
        (usable as f64 - sum - variance.sqrt() - self.held_back(time)) as i64
    }

    /// The peak of a run that was cut short is only a lower bound. What such a run had past its
    /// request needs no room, as the next one like it would go before any borrower.
    pub fn take_an_end(&mut self, tenant: Tenant, was_cut_short: bool) {
        let Some(program) = tenant.program else { return };
        let within_its_request = tenant.peak_so_far.min(tenant.request);
        if !was_cut_short {
            self.programs.take_a_run(program, tenant.peak_so_far);
        } else if within_its_request as f64 > self.programs.expect(program).mean {
            self.programs.take_a_run(program, within_its_request);
        }
    }

    /// Otherwise the next borrower would take its place at once.
    pub fn take_an_eviction(&mut self, tenant: Tenant, time: Duration) {
        self.held_back = (self.held_back(time) + self.expect(tenant).mean, time);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::Text;

    fn program() -> Program {
        Program { owner: Text::new("ann"), executable: Text::new("sim"), request: 900 }
    }

    fn after_runs(peaks: &[u64]) -> Lender {
        let mut lender = Lender::default();
        peaks.iter().for_each(|&peak| lender.programs.take_a_run(&program(), peak));
        lender
    }

    /// Beside four jobs, of 4000.
    fn room(lender: &Lender, peak_so_far: u64, time: Duration) -> i64 {
        let program = program();
        let tenant = Tenant { request: 900, program: Some(&program), peak_so_far };
        lender.room(4000, [tenant; 4].into_iter(), time)
    }

    #[test]
    fn only_earlier_runs_make_room_and_a_jobs_own_use_can_only_take_it() {
        let room = |peaks: &[u64], so_far| room(&after_runs(peaks), so_far, Duration::ZERO);
        assert_eq!([room(&[], 10), room(&[300; 4], 10), room(&[300; 4], 800)], [400, 2800, 800]);
        assert_eq!(room(&[200, 400, 200, 400], 10), 2600, "uneven runs need a margin");
    }

    #[test]
    fn less_is_lent_after_an_eviction_and_its_short_run_teaches_nothing() {
        let (mut lender, program) = (after_runs(&[300; 4]), program());
        let evicted = Tenant { request: 900, program: Some(&program), peak_so_far: 10 };
        lender.take_an_eviction(evicted, Duration::ZERO);
        lender.take_an_end(evicted, true);
        let later = [0, 1].map(|halves| room(&lender, 10, CAUTION_HALVES_IN * halves));
        assert_eq!(later, [2500, 2650]);
    }

    #[test]
    fn a_runaway_teaches_no_more_than_a_job_that_uses_its_request() {
        let (mut lender, program) = (after_runs(&[300; 4]), program());
        lender
            .take_an_end(Tenant { request: 900, program: Some(&program), peak_so_far: 9000 }, true);
        let honest = after_runs(&[300, 300, 300, 300, 900]);
        assert_eq!(room(&lender, 10, Duration::ZERO), room(&honest, 10, Duration::ZERO));
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]
        #[test]
        fn no_arrival_or_departure_takes_a_guarantee_away(
            mut requests in prop::collection::vec(1..50_u64, 1..12),
            leaves: prop::sample::Index,
            arrives in 1..50_u64,
        ) {
            let (before, leaves) = (guaranteed(requests.iter().copied(), 100), leaves.index(requests.len()));
            requests.remove(leaves);
            let after = guaranteed(requests.into_iter().chain([arrives]), 100);
            prop_assert!(after >= before - usize::from(leaves < before));
        }
    }
}
