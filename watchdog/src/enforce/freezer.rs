//! Freezes and thaws cgroups, but never thaws one that someone else has frozen since.
//!
//! HTCondor suspends a job through the same file. Its write shows in inotify, even though the
//! value does not change. So does ours, and inotify does not say who wrote. The writes are therefore
//! counted, from before our own: any beyond that one is someone else's.
//!
//! That leaves three gaps. A suspension inside the very write that thaws a job is lost. A `condor_continue`
//! inside the first write that freezes it passes for a suspension, and the job stays frozen until the next
//! one. And a frozen job that is suspended while no daemon is on guard is thawed all the same.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};

use super::changes::{Changes, FREEZE, unless_gone};
use crate::measure::cgroup::CgroupFiles;
use crate::model::{Cgroup, CgroupId};

pub struct Freezer {
    changes: Changes,
    inotify: Inotify,
    frozen: BTreeMap<CgroupId, Frozen>,
}

struct Frozen {
    cgroup: Cgroup,
    /// `None` if inotify had no room, so that other writers go unseen.
    watches: Option<Watches>,
    /// Those since the watchdog last read or wrote the file.
    writes_by_others: i32,
    is_ours: bool,
}

/// inotify merges an event into an equal one just before it. With the directory watched too, each
/// write makes two different events, and none is merged.
#[derive(Clone, Copy)]
struct Watches {
    file: WatchDescriptor,
    directory: WatchDescriptor,
}

impl Freezer {
    pub fn new(changes: Changes) -> Result<Self> {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)
            .context("cannot use inotify: raise fs.inotify.max_user_instances")?;
        Ok(Self { changes, inotify, frozen: BTreeMap::new() })
    }

    /// Called again and again during a pause, as HTCondor may thaw the job in between.
    pub fn freeze(&mut self, cgroup: &Cgroup) -> Result<()> {
        self.count_writes();
        let mut frozen = match self.frozen.get(&cgroup.id) {
            Some(known) if known.watches.is_some() && known.writes_by_others <= 0 => return Ok(()),
            Some(known) => Frozen { cgroup: cgroup.clone(), writes_by_others: 0, ..*known },
            None => {
                let watches = self.watch(cgroup);
                Frozen { cgroup: cgroup.clone(), watches, writes_by_others: 0, is_ours: false }
            }
        };
        let outcome = self.write_unless_frozen(&mut frozen);
        // An earlier freeze of ours is still to be undone.
        let has_nothing_to_undo = outcome.is_err() && !frozen.is_ours;
        self.frozen.insert(cgroup.id, frozen);
        if has_nothing_to_undo {
            self.forget(cgroup.id);
        }
        outcome
    }

    fn write_unless_frozen(&mut self, frozen: &mut Frozen) -> Result<()> {
        let Some(value) = unless_gone(frozen.cgroup.read(FREEZE))? else { return Ok(()) };
        if value == "0" {
            // The writes so far have left it thawed, so they must not pass for a suspension.
            self.count_writes();
            if unless_gone(self.changes.set(&frozen.cgroup, FREEZE, "1"))? == Some(true) {
                // The first write to be counted will be this one.
                (frozen.is_ours, frozen.writes_by_others) = (true, -1);
                return Ok(());
            }
        } else if frozen.watches.is_none() {
            return Ok(());
        }
        frozen.is_ours = false;
        self.changes.disown(&frozen.cgroup, FREEZE)
    }

    /// After a failure it can be called again.
    pub fn thaw(&mut self, cgroup: CgroupId) -> Result<()> {
        self.count_writes();
        let Some(frozen) = self.frozen.get(&cgroup) else { return Ok(()) };
        if frozen.is_ours && frozen.writes_by_others <= 0 {
            self.changes.restore(&frozen.cgroup, FREEZE)?;
        } else {
            self.changes.disown(&frozen.cgroup, FREEZE)?;
        }
        self.forget(cgroup);
        Ok(())
    }

    fn watch(&self, cgroup: &Cgroup) -> Option<Watches> {
        let watch = |path: &_| self.inotify.add_watch(path, AddWatchFlags::IN_MODIFY).ok();
        let directory = watch(&cgroup.path)?;
        let Some(file) = watch(&cgroup.path.join(FREEZE)) else {
            let _ = self.inotify.rm_watch(directory);
            return None;
        };
        Some(Watches { file, directory })
    }

    fn count_writes(&mut self) {
        while let Ok(events) = self.inotify.read_events() {
            for event in events.iter().filter(|event| event.mask == AddWatchFlags::IN_MODIFY) {
                let is_watched = |frozen: &&mut Frozen| {
                    frozen.watches.is_some_and(|watches| watches.file == event.wd)
                };
                if let Some(frozen) = self.frozen.values_mut().find(is_watched) {
                    frozen.writes_by_others += 1;
                }
            }
        }
    }

    fn forget(&mut self, cgroup: CgroupId) {
        let watches = self.frozen.remove(&cgroup).and_then(|frozen| frozen.watches);
        if let Some(Watches { file, directory }) = watches {
            // The watches are gone already if the cgroup is.
            let _ = (self.inotify.rm_watch(file), self.inotify.rm_watch(directory));
        }
    }
}
