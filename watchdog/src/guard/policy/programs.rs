//! What the last runs of each program have really reached.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::guard::tuning::{MOST_PROGRAMS, PEAKS_KEPT, RUNS_TO_TRUST};
use crate::model::Program;

/// The peak of one job's memory, in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Expectation {
    pub mean: f64,
    pub variance: f64,
}

impl Expectation {
    pub fn exactly(amount: u64) -> Self {
        Self { mean: amount as f64, variance: 0.0 }
    }

    fn of(peaks: &VecDeque<u64>, request: u64) -> Self {
        let doubt = (peaks.len() < RUNS_TO_TRUST).then_some(request);
        let figures = || peaks.iter().copied().chain(doubt).map(|peak| peak as f64);
        let count = figures().count() as f64;
        let mean = figures().sum::<f64>() / count;
        Self { mean, variance: figures().map(|peak| (peak - mean).powi(2)).sum::<f64>() / count }
    }
}

/// One program, as it is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Runs {
    #[serde(flatten)]
    pub program: Program,
    /// The oldest first.
    pub peaks: VecDeque<u64>,
}

struct Known {
    peaks: VecDeque<u64>,
    expectation: Expectation,
    /// The number of its last run among all.
    last_run: u64,
}

#[derive(Default)]
pub struct Programs {
    known: BTreeMap<Program, Known>,
    runs: u64,
}

impl Programs {
    pub fn from(stored: Vec<Runs>) -> Self {
        let mut programs = Self::default();
        for Runs { program, peaks } in stored {
            peaks.into_iter().for_each(|peak| programs.take_a_run(&program, peak));
        }
        programs
    }

    /// The one that ran longest ago comes first.
    pub fn to_store(&self) -> Vec<Runs> {
        let mut all: Vec<_> = self.known.iter().collect();
        all.sort_by_key(|(_, known)| known.last_run);
        let runs = |(program, known): (&Program, &Known)| Runs {
            program: program.clone(),
            peaks: known.peaks.clone(),
        };
        all.into_iter().map(runs).collect()
    }

    /// With nothing known, a job is expected to reach its request.
    pub fn expect(&self, program: &Program) -> Expectation {
        self.known.get(program).map_or(Expectation::exactly(program.request), |it| it.expectation)
    }

    pub fn take_a_run(&mut self, program: &Program, peak: u64) {
        let mut peaks = self.known.remove(program).map(|known| known.peaks).unwrap_or_default();
        if peaks.len() == PEAKS_KEPT {
            peaks.pop_front();
        }
        peaks.push_back(peak);
        if self.known.len() == MOST_PROGRAMS {
            let oldest = self.known.values().map(|known| known.last_run).min();
            self.known.retain(|_, known| Some(known.last_run) != oldest);
        }
        self.runs += 1;
        let expectation = Expectation::of(&peaks, program.request);
        self.known.insert(program.clone(), Known { peaks, expectation, last_run: self.runs });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Text;

    fn program(name: impl ToString) -> Program {
        Program { owner: Text::new("ann"), executable: Text::new(name.to_string()), request: 900 }
    }

    #[test]
    fn a_program_is_trusted_after_three_runs_and_only_for_its_own_owner_and_request() {
        let mut programs = Programs::default();
        let means = [(); 4].map(|()| {
            let before = programs.expect(&program("a")).mean;
            programs.take_a_run(&program("a"), 300);
            before
        });
        assert_eq!(means, [900.0, 600.0, 500.0, 300.0]);
        let others = [
            Program { owner: Text::new("bob"), ..program("a") },
            Program { request: 901, ..program("a") },
        ];
        assert_eq!(others.map(|other| programs.expect(&other).mean), [900.0, 901.0]);
    }

    #[test]
    fn the_record_is_bounded_and_is_the_same_once_it_has_been_stored() {
        let mut programs = Programs::default();
        for run in 0..2000 {
            programs.take_a_run(&program(run), 1);
            programs.take_a_run(&program("often"), run);
        }
        let stored = programs.to_store();
        assert_eq!(
            (stored.len(), stored[MOST_PROGRAMS - 1].peaks.len()),
            (MOST_PROGRAMS, PEAKS_KEPT)
        );
        assert_eq!(Programs::from(stored.clone()).to_store(), stored);
    }
}
