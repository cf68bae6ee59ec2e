//! The cgroups above the jobs that limit their memory, as `MemoryMax=` on a service does.

use std::collections::BTreeSet;
use std::io;

use super::cgroup::CgroupFiles;
use super::job_memory;
use crate::model::{Bytes, CGROUP_ROOT, Cgroup, Confinement};
use crate::state::if_readable;

/// Those among `bases` and their ancestors that have a limit now.
pub fn find(bases: &[Cgroup]) -> io::Result<Vec<Cgroup>> {
    let paths: BTreeSet<_> = bases.iter().flat_map(|base| base.path.ancestors()).collect();
    let below_the_root = paths
        .into_iter()
        .filter(|path| path.parent().is_some_and(|parent| parent.starts_with(CGROUP_ROOT)));
    let if_limited = |cgroup: Cgroup| Ok(limit_of(&cgroup)?.map(|_| cgroup));
    below_the_root.flat_map(Cgroup::at).map(if_limited).filter_map(io::Result::transpose).collect()
}

fn limit_of(cgroup: &Cgroup) -> io::Result<Option<Bytes>> {
    Ok(if_readable(cgroup.read("memory.max"))?.and_then(|text| text.parse().ok()).map(Bytes))
}

/// `None` if the cgroup or its limit has gone.
pub fn read(cgroup: &Cgroup) -> io::Result<Option<Confinement>> {
    let Some((limit, resident)) = limit_of(cgroup)?.zip(job_memory::resident(cgroup)?) else {
        return Ok(None);
    };
    let headroom = limit.0.saturating_sub(resident);
    Ok(Some(Confinement { cgroup: cgroup.path.clone(), limit, headroom }))
}
