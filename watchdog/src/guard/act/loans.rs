//! Follows who borrows memory, learns from each job that ends, and works out the room that is left.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::guard::effect::Effect;
use crate::guard::jobs::Job;
use crate::guard::node::Node;
use crate::guard::policy::lending::{self, Lender, Tenant};
use crate::guard::policy::programs::{Programs, Runs};
use crate::guard::tuning::SAVE_PROGRAMS_EVERY;
use crate::model::{Grant, Grants, Loans, Resource};

pub struct Lending {
    lender: Lender,
    saved: Instant,
    has_news: bool,
}

/// For each step, before the policy.
pub fn mark_the_borrowers(node: &mut Node, now: Instant) {
    let Some(Grants { real, slots }) = &node.grants else { return };
    let guaranteed = lending::guaranteed(slots.iter().map(|grant| grant.memory.0), real.0);
    let with_a_job = slots.iter().enumerate().filter_map(|(place, grant)| {
        Some(((&grant.slot, grant.run.as_deref()?), (grant, place >= guaranteed)))
    });
    let grants: BTreeMap<_, _> = with_a_job.collect();
    for job in node.roster.jobs.values_mut() {
        job.tenancy.peak = job.tenancy.peak.max(job.memory.amount().unwrap_or_default());
        let grant = job.claim.as_ref().and_then(|claim| grants.get(&claim.identity()));
        match grant.filter(|_| !job.life.has_ended()) {
            Some((grant, borrows)) => {
                if job.tenancy.program.is_none() {
                    job.tenancy.program = grant.program.clone().map(Box::new);
                }
                if *borrows {
                    job.tenancy.borrows_since.get_or_insert(now);
                } else {
                    end_its_loan(job, now);
                }
            }
            None => end_its_loan(job, now),
        }
    }
}

fn end_its_loan(job: &mut Job, now: Instant) {
    if let Some((since, claim)) = job.tenancy.borrows_since.take().zip(job.claim.as_ref()) {
        job.account.gained_core_seconds += ((now - since) * claim.cores).as_secs();
    }
}

impl Lending {
    pub fn new(stored: Vec<Runs>, now: Instant) -> Self {
        Self { lender: Lender::new(Programs::from(stored)), saved: now, has_news: false }
    }

    pub fn take_an_eviction(&mut self, node: &Node, job: &Job, now: Instant) {
        let request = job.claim.as_ref().map_or(0, |claim| claim.memory.0);
        self.lender.take_an_eviction(job.tenancy.as_a_tenant(request), node.uptime(now));
    }

    /// For each step, after its verdicts.
    pub fn follow(&mut self, node: &mut Node, now: Instant, effects: &mut Vec<Effect>) {
        for job in node.roster.jobs.values_mut().filter(|job| job.life.has_ended()) {
            // An adopted job may have had its peak before the daemon came.
            let is_partly_seen = job.account.verdicts > 0 || job.came_at().is_none();
            if let Some(program) = job.tenancy.program.take().filter(|_| job.tenancy.peak > 0) {
                let tenant =
                    Tenant { program: Some(&program), ..job.tenancy.as_a_tenant(program.request) };
                self.lender.take_an_end(tenant, is_partly_seen);
                self.has_news = true;
            }
        }
        if self.has_news && now - self.saved >= SAVE_PROGRAMS_EVERY {
            (self.has_news, self.saved) = (false, now);
            effects.push(Effect::SavePrograms(self.lender.programs.to_store()));
        }
        node.loans = node.grants.as_ref().map(|grants| self.loans(node, grants, now));
    }

    fn loans(&self, node: &Node, Grants { real, slots }: &Grants, now: Instant) -> Loans {
        let claims =
            node.roster.present().filter_map(|job| Some((job.claim.as_ref()?.identity(), job)));
        let jobs: BTreeMap<_, _> = claims.collect();
        let tenants = slots.iter().map(|Grant { slot, run, memory, .. }| {
            match run.as_deref().and_then(|run| jobs.get(&(slot, run))) {
                Some(job) => job.tenancy.as_a_tenant(memory.0),
                None => Tenant { request: memory.0, program: None, peak_so_far: 0 },
            }
        });
        let (level, reserve) = node.level(Resource::Memory);
        let used = jobs.values().filter_map(|job| job.memory.amount()).sum();
        let usable = lending::usable(real.0, level.free, used, reserve);
        let borrowed = &slots[lending::guaranteed(slots.iter().map(|it| it.memory.0), real.0)..];
        let mut claimed = BTreeMap::new();
        slots.iter().for_each(|grant| *claimed.entry(grant.parent).or_default() += grant.memory.0);
        Loans {
            room: self.lender.room(usable, tenants, node.uptime(now)),
            lent: borrowed.iter().map(|grant| grant.memory.0).sum(),
            claimed,
            borrowed_between: borrowed
                .first()
                .zip(borrowed.last())
                .map(|(a, b)| (a.seniority.0, b.seniority.0)),
        }
    }
}
