//! The cgroups above the jobs that limit their memory, as `MemoryMax=` on a service does.

use std::collections::BTreeSet;

use super::cgroup::CgroupFiles;
use super::job_memory;
use crate::model::{Bytes, CGROUP_ROOT, Cgroup, Confinement};

/// Those among `bases` and their ancestors that have a limit now.
pub fn find(bases: &[Cgroup]) -> Vec<Cgroup> {
    let paths: BTreeSet<_> = bases.iter().flat_map(|base| base.path.ancestors()).collect();
    let below_the_root = paths
        .into_iter()
        .filter(|path| path.parent().is_some_and(|parent| parent.starts_with(CGROUP_ROOT)));
    below_the_root.flat_map(Cgroup::at).filter(|cgroup| limit_of(cgroup).is_some()).collect()
}

fn limit_of(cgroup: &Cgroup) -> Option<Bytes> {
    cgroup.read("memory.max").ok()?.parse().ok().map(Bytes)
}

/// `None` if the cgroup or its limit has gone.
pub fn read(cgroup: &Cgroup) -> Option<Confinement> {
    let limit = limit_of(cgroup)?;
    let headroom = limit.0.saturating_sub(job_memory::resident(cgroup)?);
    Some(Confinement { cgroup: cgroup.path.clone(), limit, headroom })
}
