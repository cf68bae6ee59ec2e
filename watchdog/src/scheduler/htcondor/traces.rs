//! What jobs have on the node itself, by the slot that each belongs to.

use std::collections::HashMap;

use super::docker::Container;
use super::starters::Scratch;
use crate::model::{Cgroup, CgroupId};

pub struct Traces<'a> {
    /// The newest for each ending of a name that could be a slot's.
    cgroups: HashMap<String, CgroupId>,
    /// A starter is not told its slot where there is only one.
    scratches: HashMap<Option<&'a str>, &'a Scratch>,
    containers: &'a [Container],
}

impl<'a> Traces<'a> {
    pub fn new(cgroups: &[Cgroup], scratches: &'a [Scratch], containers: &'a [Container]) -> Self {
        let mut newest = HashMap::new();
        for cgroup in cgroups {
            // A slot's name follows an underscore, and can have some of its own.
            let name = cgroup.name();
            for (at, _) in name.match_indices('_') {
                let id = newest.entry(name[at + 1..].to_owned()).or_insert(cgroup.id);
                *id = cgroup.id.max(*id);
            }
        }
        let scratches = scratches.iter().rev().map(|it| (it.slot.as_deref(), it)).collect();
        Self { cgroups: newest, scratches, containers }
    }

    /// Both layouts end in the slot's name; the newer one adds `.slice`. From 24.8, an ssh session
    /// runs in a cgroup of the same name without that.
    pub fn cgroups_of(&self, slot: &str) -> impl Iterator<Item = CgroupId> + use<> {
        let endings = [&format!("{slot}.slice"), slot];
        endings.map(|ending| self.cgroups.get(ending).copied()).into_iter().flatten()
    }

    pub fn scratch_of(&self, slot: &'a str) -> Option<&'a Scratch> {
        let short_name = slot.split('@').next();
        self.scratches.get(&short_name).or_else(|| self.scratches.get(&None)).copied()
    }

    pub fn container_of(&self, scratch: &Scratch) -> Option<&'a Container> {
        self.containers.iter().find(|container| container.starter == scratch.starter)
    }
}
