//! Keeps each job's peaks, and says whose accounts have changed.

use std::collections::BTreeMap;

use crate::guard::effect::Effect;
use crate::guard::jobs::{Job, Roster};
use crate::guard::node::Node;
use crate::model::{Account, Bytes, JobKey, Resource, Statement};

pub struct Accounts {
    /// From an earlier daemon, and not yet matched to jobs.
    inherited: Vec<Statement>,
    /// As last given out.
    known: BTreeMap<JobKey, Account>,
}

impl Accounts {
    pub fn new(inherited: Vec<Statement>) -> Self {
        Self { inherited, known: BTreeMap::new() }
    }

    /// For when the scheduler has named all of its jobs.
    pub fn close_the_departed(&mut self, roster: &Roster, effects: &mut Vec<Effect>) {
        let has_gone = |old: &mut Statement| {
            let mut claims = roster.jobs.values().filter_map(|job| job.claim.as_ref());
            !claims.any(|claim| old.is_of(claim))
        };
        let departed: Vec<_> = self.inherited.extract_if(.., has_gone).collect();
        if !departed.is_empty() {
            effects.push(Effect::CloseAccounts(departed));
        }
    }

    /// For each step, before a verdict goes out: the job may be gone soon after.
    pub fn update(&mut self, node: &mut Node, effects: &mut Vec<Effect>) {
        let (roster, mut changes) = (&mut node.roster, Vec::new());
        for (&key, job) in &mut roster.jobs {
            raise_the_peaks(job, node.caps.are_on_disk_too);
            // Without a figure, it has yet to run, or is only sending its output.
            let Some(claim) = job.claim.as_ref().filter(|_| job.account.peak_memory.is_some())
            else {
                continue;
            };
            let known = self.known.get(&key).copied();
            if known.is_none()
                && let Some(earlier) = self.inherited.extract_if(.., |old| old.is_of(claim)).next()
            {
                job.account = job.account.after(earlier.account);
            }
            let account = job.account;
            if known != Some(account) {
                self.known.insert(key, account);
                let statement = Statement {
                    slot: claim.slot.clone(),
                    run: claim.run.clone(),
                    owner: claim.owner.clone(),
                    scratch: claim.scratch.clone(),
                    was_over: account.peak_memory > Some(claim.memory.0)
                        || account.peak_disk > Some(claim.disk.0),
                    account,
                };
                changes.push((key, Some(statement)));
            }
        }
        let gone = self.known.extract_if(.., |key, _| !roster.jobs.contains_key(key));
        changes.extend(gone.map(|(key, _)| (key, None)));
        if !changes.is_empty() {
            effects.push(Effect::Accounts(changes));
        }
    }
}

fn raise_the_peaks(job: &mut Job, has_a_volume: bool) {
    // A finer figure would change at nearly every step.
    let in_steps = |amount: u64, step: Bytes| amount.next_multiple_of(step.0);
    let memory = job.amount(Resource::Memory).map(|used| in_steps(used, Bytes::mib(1)));
    let disk =
        job.disk.as_ref().filter(|_| !has_a_volume).and_then(|disk| disk.amount(disk.bytes_on()));
    job.account.peak_memory = job.account.peak_memory.max(memory);
    job.account.peak_disk =
        job.account.peak_disk.max(disk.map(|used| in_steps(used, Bytes::kib(1))));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::SlotName;

    #[test]
    fn a_job_that_ended_between_two_daemons_is_counted_once() {
        let last = Statement {
            slot: SlotName("slot1@node".into()),
            run: "first".into(),
            owner: None,
            scratch: None,
            was_over: true,
            account: Account::default(),
        };
        let (mut accounts, mut effects) = (Accounts::new(vec![last.clone()]), Vec::new());
        accounts.close_the_departed(&Roster::default(), &mut effects);
        accounts.close_the_departed(&Roster::default(), &mut effects);
        assert!(matches!(&effects[..], [Effect::CloseAccounts(closed)] if *closed == [last]));
    }
}
