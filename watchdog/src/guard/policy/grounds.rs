//! Says why the policy chose one job and not the others, or why it leaves one alone.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::victims;
use crate::model::{Cause, JobKey, Supply, Usage, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Preempted,
    Over,
    Within,
    /// Its request or its use is not known.
    Unknown,
}

pub struct Ranked<'a> {
    pub usage: &'a Usage,
    pub standing: Standing,
    pub excess_per_core: u64,
}

/// The victims first, then the others by their excess for each core, then by their use.
pub fn ranking<'a>(supply: &'a Supply, verdicts: &[Verdict]) -> Vec<Ranked<'a>> {
    let rank = |usage: &'a Usage| {
        let amount = usage.amount.saturating_add(usage.ask().at_least);
        let excess_per_core = usage.terms.map_or(0, |_| victims::excess_per_core(usage, amount));
        let standing = match () {
            () if verdicts.iter().any(|verdict| verdict.job == usage.job) => Standing::Preempted,
            () if excess_per_core > 0 => Standing::Over,
            () if usage.terms.is_none() || usage.ceiling.is_none() => Standing::Unknown,
            () => Standing::Within,
        };
        Ranked { usage, standing, excess_per_core }
    };
    let mut ranking: Vec<_> = supply.users.iter().map(rank).collect();
    ranking.sort_by_key(|ranked| {
        Reverse((
            ranked.standing == Standing::Preempted,
            ranked.excess_per_core,
            ranked.usage.amount,
        ))
    });
    ranking
}

pub fn why(supply: &Supply, ranking: &[Ranked], job: JobKey, cause: Option<Cause>) -> String {
    let name = supply.resource.name();
    let Some(own) = ranking.iter().find(|ranked| ranked.usage.job == job) else {
        return "It is not judged: it is exempt, or on its way out.".into();
    };
    let over = ranking.iter().filter(|ranked| ranked.excess_per_core > 0);
    let place =
        1 + over.clone().filter(|other| other.excess_per_core > own.excess_per_core).count();
    let rank = match over.count() {
        1 => "the only job over".into(),
        count => format!("in place {place} of the {count} over"),
    };
    let per_core = supply.resource.show(own.excess_per_core);
    let excess = format!("over its allowance of {name} by {per_core} for each core, and {rank}");
    let shortage = match own.usage.ask().at_least {
        0 => "The node was",
        _ => "Its call would have left the node",
    };
    match (cause, own.standing) {
        (Some(Cause::JobLimit), _) => {
            format!("It passed its own limit of {name}. That applies whatever the others use.")
        }
        (Some(Cause::Shortage), _) => format!(
            "{shortage} short of {name}. The job was {excess}. Jobs go in that order until the \
             shortage ends; one within its allowance stays, however large."
        ),
        (Some(Cause::Thrashing), _) => {
            format!("The node was thrashing. The job was {excess}. Jobs go one at a time for that.")
        }
        (Some(Cause::TimeOver), _) => format!(
            "The job was {excess}. It had been over for max_time_over while the node was tight, \
             and such jobs go in that order until there is room."
        ),
        (Some(Cause::Overcommitted), _) => format!(
            "The node was at its floor of {name} with no job over. The fewest jobs go that end \
             that, and of those the ones that lose the least core time."
        ),
        (None, _) if own.usage.pause.is_some() => {
            format!("It is paused for {name} until there is room or a verdict, or for max_pause.")
        }
        (None, Standing::Unknown) => "Its request or its use is not known yet.".into(),
        (None, Standing::Within) => "It is within its allowances, so no shortage holds it.".into(),
        (None, _) => format!("It is {excess}. It runs on until {name} is short, or to its limit."),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::guard::policy::stories::{job, node};
    use crate::model::Action;

    #[test]
    fn the_worst_for_each_core_ranks_above_a_larger_honest_job() {
        let wide = job(2, 500, 100).with(|terms| terms.cores = 8);
        let unknown = Usage { terms: None, ..job(4, 50, 0) };
        let supply = node(10, [job(1, 900, 999), wide, job(3, 200, 100), unknown]);
        let verdict = Verdict { job: JobKey(3), action: Action::Hold, cause: Cause::Shortage };
        let ranking = ranking(&supply, &[verdict]);
        use Standing::{Over, Preempted, Unknown, Within};
        let standings =
            Vec::from_iter(ranking.iter().map(|ranked| (ranked.usage.job.0, ranked.standing)));
        assert_eq!(standings, [(3, Preempted), (2, Over), (1, Within), (4, Unknown)]);
        let why = |job, cause| why(&supply, &ranking, JobKey(job), cause);
        assert!(
            why(3, Some(Cause::Shortage)).contains("100 B for each core, and in place 1 of the 2")
        );
        assert!(why(2, None).contains("50 B for each core, and in place 2 of the 2"));
    }
}
