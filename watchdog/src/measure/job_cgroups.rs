//! Lists the cgroups that are jobs.

use std::collections::{BTreeMap, BTreeSet};

use super::cgroup::{CgroupFiles, find_bases};
use crate::model::{Base, Cgroup, CgroupId, CgroupListing};
use crate::state::unless_missing;

/// Remembers where the bases were found, since a search goes through the whole cgroup tree.
#[derive(Default)]
pub struct JobCgroups {
    description: Option<Base>,
    bases: Vec<Cgroup>,
    /// The jobs' cgroups that are under no base, as of the last listing.
    containers: Vec<Cgroup>,
}

impl JobCgroups {
    pub fn bases(&self) -> &[Cgroup] {
        &self.bases
    }

    pub fn containers(&self) -> &[Cgroup] {
        &self.containers
    }

    /// `None` if a base could not be listed.
    pub fn list(
        &mut self,
        base: Base,
        enrolled: BTreeSet<CgroupId>,
        containers: Vec<Cgroup>,
        is_job: impl Fn(&Cgroup) -> bool,
    ) -> Option<CgroupListing> {
        self.containers = containers;
        self.bases = if self.description.as_ref() == Some(&base) {
            self.bases.iter().flat_map(|known| Cgroup::at(&known.path)).collect()
        } else {
            find_bases(&base).ok()?
        };
        let base = self.description.insert(base).clone();
        let mut found = self.children(&is_job)?;
        // The probes have seen a job elsewhere, so there may be a new base.
        if enrolled.iter().any(|id| !found.contains_key(id)) {
            self.bases = find_bases(&base).ok()?;
            found = self.children(&is_job)?;
        }
        Some(CgroupListing { found, enrolled })
    }

    fn children(&self, is_job: impl Fn(&Cgroup) -> bool) -> Option<BTreeMap<CgroupId, Cgroup>> {
        let containers = self.containers.iter().map(|container| (container.id, container.clone()));
        let mut found: BTreeMap<_, _> = containers.collect();
        for base in &self.bases {
            let children = unless_missing(base.children()).ok()?.unwrap_or_default();
            found.extend(children.into_iter().filter(&is_job).map(|child| (child.id, child)));
        }
        Some(found)
    }
}
