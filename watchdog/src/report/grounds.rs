//! Says why a job has its ruling, and where it stands among the others.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::guard::policy::victims;
use crate::model::{Grounds, JobKey, Obstacle, Ration, Ruling, Supply, Usage, Verdict};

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

pub fn why(supply: &Supply, ranking: &[Ranked], job: JobKey, ruling: Ruling) -> String {
    let name = supply.resource.name();
    let Some(own) = ranking.iter().find(|ranked| ranked.usage.job == job) else {
        return "It is not judged: it is exempt, or on its way out.".into();
    };
    let standing = standing(supply, ranking, own);
    match ruling {
        Ruling::Preempt(verdict) => why_it_goes(supply, own.usage, verdict.grounds, &standing),
        Ruling::Wait { obstacle, .. } => why_it_waits(name, obstacle, &standing),
        Ruling::Ration(ration) | Ruling::LetThrough { ration: Some(ration), .. } => {
            why_it_is_rationed(supply, ration, &standing)
        }
        Ruling::Refuse => format!(
            "A call of its asks for more {name} than there is. It has waited for max_pause, and \
             now fails."
        ),
        Ruling::Run | Ruling::LetThrough { .. } => match own.standing {
            Standing::Unknown => "Its request or its use is not known yet.".into(),
            Standing::Within => "It is within its allowances, so no shortage holds it.".into(),
            _ => format!("It is {standing}. It runs on until {name} is short, or to its limit."),
        },
    }
}

/// Follows "It is".
fn standing(supply: &Supply, ranking: &[Ranked], own: &Ranked) -> String {
    let name = supply.resource.name();
    if own.standing == Standing::Unknown {
        return format!("not yet known to be within its allowance of {name}");
    }
    if own.excess_per_core == 0 {
        return format!("within its allowance of {name}");
    }
    let over = ranking.iter().filter(|ranked| ranked.excess_per_core > 0);
    let place =
        1 + over.clone().filter(|other| other.excess_per_core > own.excess_per_core).count();
    let rank = match over.count() {
        1 => "the only job over".into(),
        count => format!("in place {place} of the {count} over"),
    };
    let per_core = supply.resource.show(own.excess_per_core);
    format!("over its allowance of {name} by {per_core} for each core, and {rank}")
}

fn why_it_goes(supply: &Supply, usage: &Usage, grounds: Grounds, standing: &str) -> String {
    let name = supply.resource.name();
    let past_its_request = || {
        let requested = usage.terms.map_or(0, |terms| terms.requested);
        supply.resource.show(usage.proven().saturating_sub(requested))
    };
    match grounds {
        Grounds::PastItsLimit => {
            format!("It passed its own limit of {name}. That applies whatever the others use.")
        }
        Grounds::WorstOver => format!(
            "{} short of {name}. The job was {standing}. Jobs go in that order until the \
             shortage ends; one within its allowance stays, however large.",
            if usage.ask().at_least == 0 {
                "The node was"
            } else {
                "Its call would have left the node"
            }
        ),
        Grounds::TookWhatWasLeft => format!(
            "The node was short of {name} for another cause. The job spent its ration: it took \
             most of what was left, down to the floor, and was {} past its request.",
            past_its_request()
        ),
        Grounds::TookUnfoundSpace => format!(
            "The node was at its floor of {name}. Whenever the job ran, the partition lost space \
             that its files do not show, and while it waited, none. It was {standing}, as far as \
             that could be proven."
        ),
        Grounds::SpentItsLastRation => format!(
            "The node was short of {name}, and the job had been let go on with a last ration. It \
             spent that too, and was {} past its request.",
            past_its_request()
        ),
        Grounds::WaitRanOut => format!(
            "The job was {standing}. It waited for room for max_pause, and none came. A job that \
             is over is not let go on to fill what others need."
        ),
        Grounds::OthersWait => format!(
            "Jobs within their allowances were waiting at the floor of {name}. The job was \
             {standing}. Such jobs go to end that wait, whoever began the shortage."
        ),
        Grounds::Thrashing => {
            format!(
                "The node was thrashing. The job was {standing}. Jobs go one at a time for that."
            )
        }
        Grounds::TimeOver => format!(
            "The job was {standing}. It had been over for max_time_over while the node was tight, \
             and such jobs go in that order until there is room."
        ),
        Grounds::Borrowed => format!(
            "The node was short of {name} with no job over, and this one ran on borrowed memory. \
             The fewest borrowers go that end that, and of those the ones that lose the least \
             core time."
        ),
        Grounds::Overcommitted => format!(
            "The node was at its floor of {name} with no job over. The fewest jobs go that end \
             that, and of those the ones that lose the least core time."
        ),
    }
}

fn why_it_waits(name: &str, obstacle: Obstacle, standing: &str) -> String {
    let cause = match obstacle {
        Obstacle::Floor => "the node is at its floor, where every job that takes more waits",
        Obstacle::SpentRation => "the node is short, and the job has spent its ration",
        Obstacle::LargeCall => "a call of its asks for more than the node can spare",
        Obstacle::CallsUnderWay => "a call of its has no room beside the calls that are under way",
        Obstacle::UnsureOfItsLimit => "it may be past its limit, and is being measured",
        Obstacle::OnTrial => {
            "it may take space that its files do not show, and that is being tested"
        }
        Obstacle::VerdictIsDeferred => {
            "it is past its limit, and max_verdicts_per_minute holds its verdict back"
        }
    };
    format!("It is paused for {name}, as {cause}. That lasts max_pause at most. It is {standing}.")
}

fn why_it_is_rationed(supply: &Supply, ration: Ration, standing: &str) -> String {
    let (name, up_to) = (supply.resource.name(), supply.resource.show(ration.up_to));
    let floor = if ration.passes_the_floor { ", even below the floor" } else { "" };
    format!(
        "The node is short of {name}. The job is {standing}. It runs on a ration: at full speed \
         until it uses {up_to}{floor}."
    )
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
        let verdict =
            Verdict { job: JobKey(3), action: Action::Hold, grounds: Grounds::WorstOver, rank: 0 };
        let ranking = ranking(&supply, &[verdict]);
        use Standing::{Over, Preempted, Unknown, Within};
        let standings =
            Vec::from_iter(ranking.iter().map(|ranked| (ranked.usage.job.0, ranked.standing)));
        assert_eq!(standings, [(3, Preempted), (2, Over), (1, Within), (4, Unknown)]);
        let why = |job, ruling| why(&supply, &ranking, JobKey(job), ruling);
        assert!(
            why(3, Ruling::Preempt(verdict))
                .contains("100 B for each core, and in place 1 of the 2")
        );
        assert!(why(2, Ruling::Run).contains("50 B for each core, and in place 2 of the 2"));
    }
}
