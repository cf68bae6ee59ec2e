//! Keeps each job's peaks, and says whose accounts have changed.

use std::collections::BTreeMap;

use super::describe;
use crate::guard::Node;
use crate::model::{Account, Bytes, Claim, JobKey, Statement};

pub struct Accounts {
    /// From an earlier daemon, and not yet matched to jobs.
    inherited: Vec<Statement>,
    open: BTreeMap<JobKey, OpenAccount>,
}

struct OpenAccount {
    /// What an earlier daemon had noted of the run, and the peaks so far.
    carried: Account,
    given_out: Option<Account>,
}

impl Accounts {
    pub fn new(inherited: Vec<Statement>) -> Self {
        Self { inherited, open: BTreeMap::new() }
    }

    /// Gives the last statements of the jobs that ended while no daemon ran.
    pub fn close_all_but<'a>(
        &mut self,
        running: impl Iterator<Item = &'a Claim> + Clone,
    ) -> Vec<Statement> {
        self.inherited.extract_if(.., |old| !running.clone().any(|it| old.is_of(it))).collect()
    }

    /// For each step, before a verdict goes out: the job may be gone soon after. `None` closes the
    /// account of a job that has gone.
    pub fn changes(&mut self, node: &Node) -> Vec<(JobKey, Option<Statement>)> {
        let mut changes = Vec::new();
        for (&key, job) in &node.roster.jobs {
            // A finer figure would change at nearly every step.
            let in_steps = |resource, step: Bytes| {
                describe::used(node, job, resource).map(|used| used.next_multiple_of(step.0))
            };
            let [memory, disk, _] = job.resources();
            let memory = memory.and_then(|memory| in_steps(memory, Bytes::mib(1)));
            // Without a figure, it has yet to run, or is only sending its output.
            let has_run = memory.is_some() || self.open.contains_key(&key);
            let Some(claim) = job.claim.as_ref().filter(|_| has_run) else { continue };
            let OpenAccount { carried, given_out } = self.open.entry(key).or_insert_with(|| {
                let earlier = self.inherited.extract_if(.., |old| old.is_of(claim)).next();
                OpenAccount {
                    carried: earlier.map(|it| it.account).unwrap_or_default(),
                    given_out: None,
                }
            });
            carried.peak_memory = carried.peak_memory.max(memory);
            carried.peak_disk =
                carried.peak_disk.max(disk.and_then(|it| in_steps(it, Bytes::kib(1))));
            let account = job.account.after(*carried);
            if given_out.replace(account) != Some(account) {
                changes.push((key, Some(statement(claim, account))));
            }
        }
        let gone = self.open.extract_if(.., |key, _| !node.roster.jobs.contains_key(key));
        changes.extend(gone.map(|(key, _)| (key, None)));
        changes
    }
}

fn statement(claim: &Claim, account: Account) -> Statement {
    Statement {
        slot: claim.slot.clone(),
        run: claim.run.clone(),
        owner: claim.owner.clone(),
        scratch: claim.scratch.clone(),
        was_over: account.peak_memory > Some(claim.memory.0)
            || account.peak_disk > Some(claim.disk.0),
        account,
    }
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
        let mut accounts = Accounts::new(vec![last.clone()]);
        assert_eq!(accounts.close_all_but([].iter()), [last]);
        assert_eq!(accounts.close_all_but([].iter()), []);
    }
}
