//! Freezes and thaws cgroups, but never thaws one that someone else has frozen since.
//!
//! HTCondor suspends a job through the same file. Its write shows in inotify, even though the
//! value does not change.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};

use super::changes::{self, FREEZE, unless_gone};
use crate::model::{Cgroup, CgroupId};

pub struct Freezer {
    writes: Inotify,
    ours: BTreeMap<CgroupId, (Cgroup, Option<WatchDescriptor>)>,
}

impl Freezer {
    pub fn new() -> Result<Self> {
        let writes = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)
            .context("cannot use inotify: raise fs.inotify.max_user_instances")?;
        Ok(Self { writes, ours: BTreeMap::new() })
    }

    pub fn freeze(&mut self, job: &Cgroup) -> Result<()> {
        self.give_up_what_others_wrote()?;
        if self.ours.get(&job.id).is_some_and(|(_, watch)| watch.is_some()) {
            return Ok(());
        }
        if unless_gone(changes::set(job, FREEZE, "1"))? == Some(true) {
            let watch = self.writes.add_watch(&job.path.join(FREEZE), AddWatchFlags::IN_MODIFY);
            self.ours.insert(job.id, (job.clone(), watch.ok()));
        }
        Ok(())
    }

    pub fn thaw(&mut self, job: CgroupId) -> Result<()> {
        let checked = self.give_up_what_others_wrote();
        if let Some(cgroup) = self.forget(job) {
            changes::restore(&cgroup, FREEZE)?;
        }
        checked
    }

    fn give_up_what_others_wrote(&mut self) -> Result<()> {
        while let Ok(events) = self.writes.read_events() {
            for event in events {
                let job = self.ours.iter().find(|(_, (_, watch))| *watch == Some(event.wd));
                if let Some(cgroup) = job.map(|(&id, _)| id).and_then(|id| self.forget(id)) {
                    changes::disown(&cgroup, FREEZE)?;
                }
            }
        }
        Ok(())
    }

    fn forget(&mut self, job: CgroupId) -> Option<Cgroup> {
        let (cgroup, watch) = self.ours.remove(&job)?;
        // The watch is gone already if the cgroup is.
        let _ = watch.map(|watch| self.writes.rm_watch(watch));
        Some(cgroup)
    }
}
