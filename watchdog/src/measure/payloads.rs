//! Tells a pilot's payloads from the pilot itself, by its sub-cgroups and by who started whom.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use procfs::process::Process;

use super::cgroup::{CgroupFiles, MOST_SUBGROUPS};
use super::job_memory;
use crate::model::{Cgroup, Payload, Text};

/// One of the pilot's cgroups that has a process in it or below it.
struct Group {
    /// An index into the same list, before its own. `None` for one of the job's own cgroups.
    parent: Option<usize>,
    has_memory_controller: bool,
    processes: Vec<Member>,
}

#[derive(Clone, Copy)]
struct Member {
    pid: i32,
    parent: i32,
    started: u64,
}

/// None, if the pilot has too many sub-cgroups to look through.
pub fn list(job: &[Cgroup]) -> Vec<Payload> {
    let (mut cgroups, mut groups) = (Vec::new(), Vec::new());
    let mut pending: Vec<_> = job.iter().map(|cgroup| (None, cgroup.clone())).collect();
    for _ in 0..MOST_SUBGROUPS {
        let Some((parent, cgroup)) = pending.pop() else {
            return tell_apart(&groups)
                .into_iter()
                .filter_map(|chain| measure(&chain, &cgroups))
                .collect();
        };
        if !cgroup.is_populated().unwrap_or(false) {
            continue;
        }
        let children = cgroup.children().unwrap_or_default();
        pending.extend(children.into_iter().map(|child| (Some(groups.len()), child)));
        groups.push(Group {
            parent,
            has_memory_controller: cgroup.read("memory.max").is_ok(),
            processes: numbers(&cgroup, "cgroup.procs").into_iter().filter_map(member).collect(),
        });
        cgroups.push(cgroup);
    }
    Vec::new()
}

fn numbers<T: FromStr>(cgroup: &Cgroup, file: &str) -> Vec<T> {
    cgroup.read(file).unwrap_or_default().lines().filter_map(|line| line.parse().ok()).collect()
}

fn member(pid: i32) -> Option<Member> {
    let stat = Process::new(pid).ok()?.stat().ok()?;
    Some(Member { pid, parent: stat.ppid, started: stat.starttime })
}

/// The groups that hold one payload and nothing else, each by its index.
#[derive(Debug, PartialEq, Eq)]
struct Chain {
    /// From the group with its processes upwards.
    groups: Vec<usize>,
    /// The lowest of them in which an OOM kill can be had.
    target: usize,
}

/// A payload is a lowest group that has started nothing outside itself.
fn tell_apart(groups: &[Group]) -> Vec<Chain> {
    let members = || {
        let numbered = groups.iter().enumerate();
        numbered
            .flat_map(|(index, group)| group.processes.iter().map(move |&member| (index, member)))
    };
    let homes: BTreeMap<_, _> = members().map(|(index, member)| (member.pid, index)).collect();
    let oldest = members().min_by_key(|(_, member)| (member.started, member.pid));
    let mut the_pilots: BTreeSet<_> = oldest.map(|(index, _)| index).into_iter().collect();
    for (index, member) in members() {
        the_pilots.extend(homes.get(&member.parent).filter(|&&home| home != index));
    }
    let mut children = vec![0; groups.len()];
    groups.iter().filter_map(|group| group.parent).for_each(|parent| children[parent] += 1);

    let is_below_the_job = |index: &usize| groups[*index].parent.is_some();
    let chain_from = |lowest: usize| {
        let holds_nothing_else =
            |index: &usize| children[*index] == 1 && groups[*index].processes.is_empty();
        let upwards = |index: &usize| groups[*index].parent.filter(holds_nothing_else);
        let chain: Vec<_> =
            std::iter::successors(Some(lowest), upwards).filter(is_below_the_job).collect();
        let target = *chain.iter().find(|&&index| groups[index].has_memory_controller)?;
        Some(Chain { groups: chain, target })
    };
    let lowest =
        (0..groups.len()).filter(|index| children[*index] == 0 && !the_pilots.contains(index));
    lowest.filter_map(chain_from).collect()
}

fn measure(chain: &Chain, cgroups: &[Cgroup]) -> Option<Payload> {
    let all = || chain.groups.iter().map(|&index| &cgroups[index]);
    let limits =
        all().flat_map(|cgroup| ["memory.max", "memory.high"].map(|file| numbers(cgroup, file)));
    let cgroup = cgroups[chain.target].clone();
    Some(Payload {
        name: Text::end_of(&cgroup.name()),
        members: all().map(|cgroup| cgroup.id).collect(),
        threads: all().flat_map(|cgroup| numbers(cgroup, "cgroup.threads")).collect(),
        memory: job_memory::used(&cgroup).ok()??.at_least,
        memory_limit: limits.flatten().min(),
        cgroup,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const STARTER: i32 = 1;

    /// Each process is its pid and its parent's. Pids rise with time.
    fn group(parent: Option<usize>, processes: &[(i32, i32)]) -> Group {
        let member = |&(pid, parent): &(i32, i32)| Member { pid, parent, started: pid as u64 };
        Group {
            parent,
            has_memory_controller: true,
            processes: processes.iter().map(member).collect(),
        }
    }

    fn targets(groups: &[Group]) -> Vec<usize> {
        tell_apart(groups).iter().map(|chain| chain.target).collect()
    }

    #[test]
    fn a_glideins_slots_are_payloads_and_its_daemons_are_not() {
        let groups = [
            group(None, &[]),
            group(Some(0), &[(10, STARTER), (11, 10), (12, 10)]),
            group(Some(0), &[]),
            group(Some(2), &[]),
            group(Some(3), &[(20, 11), (21, 20)]),
            group(Some(2), &[(30, 12)]),
        ];
        let expected =
            [Chain { groups: vec![4, 3], target: 4 }, Chain { groups: vec![5], target: 5 }];
        assert_eq!(tell_apart(&groups), expected);
    }

    #[test]
    fn a_group_that_has_started_another_is_never_a_payload() {
        let groups = [
            group(None, &[]),
            group(Some(0), &[(10, STARTER)]),
            group(Some(0), &[(11, 10)]),
            group(Some(0), &[(12, 11)]),
        ];
        assert_eq!(targets(&groups), [3]);
    }

    #[test]
    fn a_pilot_with_no_payload_is_not_taken_for_one() {
        assert_eq!(targets(&[group(None, &[(10, STARTER)])]), [0; 0]);
        assert_eq!(targets(&[group(None, &[]), group(Some(0), &[(10, STARTER)])]), [0; 0]);
    }

    #[test]
    fn payloads_with_no_memory_controller_cannot_be_told_apart() {
        let bare =
            |parent, processes| Group { has_memory_controller: false, ..group(parent, processes) };
        let mut groups = vec![
            group(None, &[]),
            group(Some(0), &[(10, STARTER)]),
            group(Some(0), &[]),
            bare(Some(2), &[(11, 10)]),
        ];
        assert_eq!(targets(&groups), [2]);
        groups.push(bare(Some(2), &[(12, 10)]));
        assert_eq!(targets(&groups), [0; 0]);
    }
}
