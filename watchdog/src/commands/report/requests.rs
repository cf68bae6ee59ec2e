//! Sets a program's requests against its peaks, and suggests a request.

use serde::Serialize;

use crate::model::{Bytes, Text};
use crate::scheduler::htcondor::history::Program;
use crate::scheduler::htcondor::job_record::Run;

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
    /// It rests on runs that were cut short.
    pub suggested_is_lower_bound: bool,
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

fn percentile(sizes: impl Iterator<Item = Bytes>, percent: usize) -> Option<u64> {
    let mut sizes: Vec<_> = sizes.map(|size| size.0).collect();
    sizes.sort_unstable();
    sizes.get((sizes.len() * percent).div_ceil(100).checked_sub(1)?).copied()
}

impl Sizing {
    fn of(runs: &[Run]) -> Option<Self> {
        let requested = percentile(runs.iter().map(|run| run.requested), 50)?;
        let (peaks, suggestions) =
            (runs.iter().map(|run| run.peak), runs.iter().map(|run| run.suggestion));
        // One runaway among many must not set the request for all.
        let of_all = percentile(suggestions.clone().map(|it| it.size), 95)?;
        let of_whole_runs =
            percentile(suggestions.filter(|it| !it.is_lower_bound).map(|it| it.size), 95);
        Some(Self {
            jobs: runs.len(),
            requested,
            usual_peak: percentile(peaks.clone(), 50)?,
            highest_peak: percentile(peaks, 100)?,
            // A run that was cut short is no ground for a lower request.
            suggested: of_all.max(of_whole_runs.unwrap_or(requested)),
            suggested_is_lower_bound: Some(of_all) > of_whole_runs,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Suggestion;

    /// Each run has requested 4 GiB. The peaks are in MiB.
    fn sizing(whole: &[u64], cut_short: &[u64]) -> Option<Sizing> {
        let run = |mib, is_cut_short| {
            let peak = Bytes::mib(mib);
            let suggestion = Suggestion::for_need(peak.0, is_cut_short);
            Run { requested: Bytes::gib(4), peak, suggestion }
        };
        let whole = whole.iter().map(|&peak| run(peak, false));
        Sizing::of(&Vec::from_iter(whole.chain(cut_short.iter().map(|&peak| run(peak, true)))))
    }

    #[test]
    fn the_suggestion_is_a_fifth_above_nearly_all_peaks() {
        let Sizing { usual_peak, highest_peak, suggested, .. } =
            sizing(&[&[100; 15][..], &[500; 4], &[90_000]].concat(), &[]).unwrap();
        assert_eq!(
            [usual_peak, highest_peak, suggested].map(|size| size >> 20),
            [100, 90_000, 600]
        );
        assert!(sizing(&[], &[]).is_none());
    }

    #[test]
    fn a_run_that_was_cut_short_only_raises_it_and_only_to_a_lower_bound() {
        let suggested = |whole, cut_short| {
            let sizing = sizing(whole, cut_short).unwrap();
            (sizing.suggested >> 20, sizing.suggested_is_lower_bound)
        };
        assert_eq!(suggested(&[500], &[2; 30]), (600, false));
        assert_eq!(suggested(&[500], &[1000]), (1200, true));
        assert_eq!(suggested(&[], &[2]), (4096, true));
    }
}
