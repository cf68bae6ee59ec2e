//! Sets a program's requests against its peaks, and suggests a request.

use serde::Serialize;

use crate::model::{Bytes, Text};
use crate::scheduler::htcondor::history::{Program, Run};

#[derive(Serialize)]
pub struct ProgramRow {
    pub owner: Text,
    pub executable: Text,
    memory: Option<Sizing>,
    disk: Option<Sizing>,
}

/// Sizes are bytes. The request and the usual peak are medians.
#[derive(Clone, Copy, Serialize)]
pub struct Sizing {
    pub jobs: usize,
    pub requested: u64,
    pub usual_peak: u64,
    pub highest_peak: u64,
    pub suggested: u64,
}

impl ProgramRow {
    pub fn of((owner, executable): (Text, Text), program: &Program) -> Self {
        Self {
            owner,
            executable,
            memory: Sizing::of(&program.memory),
            disk: Sizing::of(&program.disk),
        }
    }

    /// Each with its resource's name.
    pub fn sizings(&self) -> impl Iterator<Item = (&'static str, Sizing)> {
        let both = [("memory", self.memory), ("disk", self.disk)];
        both.into_iter().filter_map(|(resource, sizing)| Some((resource, sizing?)))
    }
}

impl Sizing {
    fn of(runs: &[Run]) -> Option<Self> {
        let percentile = |size: fn(&Run) -> Bytes, percent: usize| {
            let mut sizes: Vec<_> = runs.iter().map(|run| size(run).0).collect();
            sizes.sort_unstable();
            sizes.get((sizes.len() * percent).div_ceil(100).checked_sub(1)?).copied()
        };
        // One runaway among many must not set the request for all.
        let covered = percentile(|run| run.peak, 95)?;
        Some(Self {
            jobs: runs.len(),
            requested: percentile(|run| run.requested, 50)?,
            usual_peak: percentile(|run| run.peak, 50)?,
            highest_peak: percentile(|run| run.peak, 100)?,
            suggested: (covered + covered / 5).max(1).next_multiple_of(Bytes::mib(1).0),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_suggestion_is_a_fifth_above_nearly_all_peaks() {
        let run = |peak| Run { requested: Bytes::gib(4), peak: Bytes::mib(peak) };
        let peaks = [100; 15].into_iter().chain([500; 4]).chain([90_000]);
        let Sizing { usual_peak, highest_peak, suggested, .. } =
            Sizing::of(&Vec::from_iter(peaks.map(run))).unwrap();
        assert_eq!(
            [usual_peak, highest_peak, suggested].map(|size| size >> 20),
            [100, 90_000, 600]
        );
        assert!(Sizing::of(&[]).is_none());
    }
}
