//! Works out what keeps a node from running more jobs, and what would help.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::model::{Occupancy, Share, Tenant, Text, Use};

/// Advice never fills a resource further than this.
const SAFE_LOAD: f64 = 0.8;
const MOST_OVERCOMMIT: f64 = 2.0;
const LEAST_OVERCOMMIT: f64 = 1.2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bottleneck {
    Cores,
    Memory,
    Disk,
    Admission,
    NoDemand,
    Matching,
}

#[derive(Debug, Serialize)]
pub struct Advice {
    pub limited_by: Bottleneck,
    pub waiting_jobs: Option<u64>,
    pub offered: Share,
    pub claimed: Share,
    pub used: Use,
    /// Unclaimed, and out of reach while the bottleneck lasts.
    pub stranded: Share,
    pub owners: Vec<Owner>,
    pub setting: Option<String>,
    pub advice: String,
}

#[derive(Debug, Serialize)]
pub struct Owner {
    pub owner: Text,
    pub jobs: usize,
    pub requested: Share,
    pub used: Use,
}

pub fn advise(node: &Occupancy) -> Advice {
    let limited_by = bottleneck(node);
    let claimed = Share::total(node.tenants.iter().map(|tenant| tenant.requested));
    let used = Use::total(node.tenants.iter().map(|tenant| tenant.used));
    let unclaimed = Share::total(node.vacancies.iter().copied());
    let offered = Share::total([claimed, unclaimed]);
    let stranded = match limited_by {
        Bottleneck::Cores => Share { cores: 0, ..unclaimed },
        Bottleneck::Memory => Share { memory: 0, ..unclaimed },
        Bottleneck::Disk => Share { disk: 0, ..unclaimed },
        _ => Share::default(),
    };
    let (setting, advice) = match limited_by {
        Bottleneck::Cores => for_cores(node, offered, claimed, used),
        Bottleneck::Memory => for_memory(node, offered, claimed, used),
        Bottleneck::Disk => for_disk(node, claimed, used),
        Bottleneck::Admission => (None, "`condor-watchdog events` names the cause."),
        Bottleneck::NoDemand => (None, "Nothing on this node needs to change."),
        Bottleneck::Matching => (
            None,
            "Look at START, the jobs' requirements, quotas and concurrency limits: \
             `condor_q -better-analyze -reverse -machine NAME` does.",
        ),
    };
    Advice {
        limited_by,
        waiting_jobs: node.waiting_jobs,
        offered,
        claimed,
        used,
        stranded,
        owners: owners(&node.tenants),
        setting,
        advice: advice.into(),
    }
}

fn bottleneck(node: &Occupancy) -> Bottleneck {
    // Where the queue cannot be seen, the next job is taken to be like those that run.
    let requests = match node.waiting_requests.is_empty() {
        true => node.tenants.iter().map(|tenant| tenant.requested).collect(),
        false => node.waiting_requests.clone(),
    };
    let lacks: Vec<_> = requests.iter().map(|request| lacking(request, &node.vacancies)).collect();
    let blocked =
        |resource: &Bottleneck| lacks.iter().filter(|lacking| lacking.contains(resource)).count();
    match () {
        () if !lacks.is_empty() && lacks.iter().all(|lacking| !lacking.is_empty()) => {
            // Of equals, the last wins.
            let resources = [Bottleneck::Disk, Bottleneck::Memory, Bottleneck::Cores];
            resources.into_iter().max_by_key(blocked).unwrap_or(Bottleneck::Cores)
        }
        () if node.is_closed => Bottleneck::Admission,
        () if node.waiting_jobs == Some(0) => Bottleneck::NoDemand,
        () => Bottleneck::Matching,
    }
}

/// What the vacancy that comes closest has too little of.
fn lacking(request: &Share, vacancies: &[Share]) -> Vec<Bottleneck> {
    let lacks = |vacancy: &Share| -> Vec<_> {
        let tests = [
            (Bottleneck::Cores, request.cores > vacancy.cores),
            (Bottleneck::Memory, request.memory > vacancy.memory),
            (Bottleneck::Disk, request.disk > vacancy.disk),
        ];
        tests.into_iter().filter(|(_, is_short)| *is_short).map(|(it, _)| it).collect()
    };
    vacancies.iter().map(lacks).min_by_key(Vec::len).unwrap_or(vec![Bottleneck::Cores])
}

type Remedy = (Option<String>, &'static str);

/// How many times over the claims could be handed out, if that is worth doing.
fn overcommit(claimed: u64, used: f64) -> Option<f64> {
    let factor = (SAFE_LOAD * claimed as f64 / used).min(MOST_OVERCOMMIT);
    (claimed > 0 && factor >= LEAST_OVERCOMMIT).then_some((factor * 10.0 + 1e-9).floor() / 10.0)
}

fn for_cores(node: &Occupancy, offered: Share, claimed: Share, used: Use) -> Remedy {
    let cpus = |count: u64| Some(format!("NUM_CPUS = {count}"));
    if node.detected_cores > offered.cores {
        let why = "The machine has more cores than it offers. The startd needs a restart.";
        return (cpus(node.detected_cores), why);
    }
    if claimed.cores < offered.cores {
        let why = "The free cores are too few for the waiting jobs. Cap one-core jobs, as in \
                   recipes.md, to keep room for large ones.";
        return (None, why);
    }
    let fed_by_memory = offered.memory as f64 / claimed.memory.max(1) as f64;
    let scaled = |factor: f64| (offered.cores as f64 * factor.min(fed_by_memory)) as u64;
    let idle_factor = used.cores.and_then(|used| overcommit(claimed.cores, used));
    match (scaled(idle_factor.unwrap_or(MOST_OVERCOMMIT)), idle_factor, used.cores) {
        (count, ..) if count <= offered.cores => (None, "Memory is claimed too: the node is full."),
        (count, Some(_), _) => {
            (cpus(count), "The jobs leave their cores partly idle. The startd needs a restart.")
        }
        (count, None, None) => (
            cpus(count),
            "That pays only if the jobs leave their cores idle, which is not known yet.",
        ),
        (count, None, Some(_)) => (
            cpus(count),
            "That starts more jobs, but gets no more done: these keep their cores busy. Rather \
             draw jobs that need much memory here, with NEGOTIATOR_PRE_JOB_RANK.",
        ),
    }
}

fn for_memory(node: &Occupancy, offered: Share, claimed: Share, used: Use) -> Remedy {
    let Some(used) = used.memory else {
        return (None, "What the jobs use is not known: run this as root, with the daemon up.");
    };
    let in_force = offered.memory as f64 / node.detected_memory as f64;
    match overcommit(claimed.memory, used as f64) {
        Some(factor) if factor < in_force * LEAST_OVERCOMMIT => {
            (None, "The node already lends what it safely can. Lower requests would help.")
        }
        Some(_) => (
            Some("memory.overcommit = \"auto\"".into()),
            "The requests are padded, so the node can lend what they leave unused. \
             `condor-watchdog capacity` says how many more jobs that would run. Put the setting in \
             /etc/condor-watchdog/conf.d, and run `condor-watchdog enable`.",
        ),
        None => (None, "The jobs use what they requested: only more memory would help."),
    }
}

fn for_disk(node: &Occupancy, claimed: Share, used: Use) -> Remedy {
    let is_padded = used.disk.and_then(|used| overcommit(claimed.disk, used as f64)).is_some();
    match node.tenants.iter().filter_map(|tenant| tenant.used.disk).max().filter(|_| is_padded) {
        Some(most) => (
            Some(format!("request_disk = {} MiB", (most >> 20) * 3 / 2 + 1)),
            "The requests are padded: that is half as much again as any job here uses.",
        ),
        None => (None, "It takes a larger execute partition, or a smaller RESERVED_DISK."),
    }
}

fn owners(tenants: &[Tenant]) -> Vec<Owner> {
    let mut by_name: BTreeMap<&str, Vec<&Tenant>> = BTreeMap::new();
    tenants
        .iter()
        .for_each(|tenant| by_name.entry(tenant.owner.as_str()).or_default().push(tenant));
    let summary = |tenants: Vec<&Tenant>| Owner {
        owner: tenants[0].owner.clone(),
        jobs: tenants.len(),
        requested: Share::total(tenants.iter().map(|tenant| tenant.requested)),
        used: Use::total(tenants.iter().map(|tenant| tenant.used)),
    };
    by_name.into_values().map(summary).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::SlotName;

    fn share(cores: u64, memory_mib: u64) -> Share {
        Share { cores, memory: memory_mib << 20, disk: 1 << 30 }
    }

    /// One-core jobs that use 40% of their memory and half of their core.
    fn node(requests_mib: &[u64], vacancy: Share) -> Occupancy {
        let tenant = |(index, &memory): (usize, &u64)| Tenant {
            slot: SlotName(index.to_string()),
            owner: Text::new(["ann", "bob"][index % 2]),
            requested: share(1, memory),
            used: Use { cores: Some(0.5), memory: Some((memory << 20) * 2 / 5), disk: Some(0) },
        };
        Occupancy {
            tenants: requests_mib.iter().enumerate().map(tenant).collect(),
            vacancies: vec![vacancy],
            waiting_jobs: Some(2130),
            detected_memory: 128 << 30,
            ..Occupancy::default()
        }
    }

    #[test]
    fn eight_small_jobs_on_eight_cores_strand_the_memory() {
        let advice = advise(&node(&[500, 1600, 500, 1600, 500, 1600, 500, 1600], share(0, 86_016)));
        assert_eq!((advice.limited_by, advice.stranded.memory), (Bottleneck::Cores, 84 << 30));
        assert_eq!(advice.setting.unwrap(), "NUM_CPUS = 12");
        let bob = &advice.owners[1];
        assert_eq!((bob.jobs, bob.requested.memory >> 20), (4, 6400));
        assert_eq!(bob.used.memory, Some(2560 << 20));
    }

    #[test]
    fn padded_requests_strand_the_cores() {
        let advice = advise(&node(&[4000, 4000], share(6, 100)));
        assert_eq!((advice.limited_by, advice.stranded.cores), (Bottleneck::Memory, 6));
        assert_eq!(advice.setting.unwrap(), "memory.overcommit = \"auto\"");
    }

    #[test]
    fn a_factor_that_is_in_force_is_not_suggested_again() {
        let node = Occupancy { detected_memory: 4 << 30, ..node(&[4000, 4000], share(6, 100)) };
        assert_eq!(advise(&node).setting, None);
    }

    #[test]
    fn an_unknown_use_is_no_reason_to_overcommit() {
        let mut node = node(&[4000, 4000], share(6, 100));
        node.tenants[0].used.memory = None;
        assert_eq!(advise(&node).setting, None);
    }

    #[test]
    fn the_waiting_jobs_decide_what_is_lacking() {
        let roomy = node(&[500], share(4, 9000));
        let limit = |node: Occupancy| advise(&node).limited_by;
        let large = vec![share(8, 500)];
        assert_eq!(
            limit(Occupancy { waiting_requests: large, ..roomy.clone() }),
            Bottleneck::Cores
        );
        assert_eq!(limit(Occupancy { is_closed: true, ..roomy.clone() }), Bottleneck::Admission);
        assert_eq!(
            limit(Occupancy { waiting_jobs: Some(0), ..roomy.clone() }),
            Bottleneck::NoDemand
        );
        assert_eq!(limit(roomy), Bottleneck::Matching);
    }
}
