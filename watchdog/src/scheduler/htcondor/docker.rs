//! Finds the cgroups of HTCondor's Docker jobs, which Docker keeps outside the base.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use procfs::process::Process;
use serde_json::Value;

use crate::measure::cgroup::CgroupFiles;
use crate::measure::filesystem;
use crate::model::{CGROUP_ROOT, Cgroup, CgroupId, Finding};

const SETTINGS: &str = "/etc/docker/daemon.json";
const USUAL_DATA_ROOT: &str = "/var/lib/docker";
/// Where systemd makes a container's cgroup, and where Docker does by itself.
const PARENTS: [&str; 2] = ["system.slice", "docker"];

/// Remembers each container's starter, or that it has none, as of the last listing.
#[derive(Clone, Default)]
pub struct Docker(Arc<Mutex<BTreeMap<CgroupId, Option<i32>>>>);

pub struct Container {
    pub cgroup: CgroupId,
    pub starter: i32,
    pub layer: Option<PathBuf>,
}

impl Docker {
    /// It reads Docker's files, as a question to Docker would be answered long after the job's start.
    pub fn list(&self) -> Vec<Cgroup> {
        let mut starters = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (known, mut of_jobs) = (std::mem::take(&mut *starters), Vec::new());
        let parents =
            PARENTS.iter().flat_map(|name| Cgroup::at(&Path::new(CGROUP_ROOT).join(name)));
        for cgroup in parents.flat_map(|parent| parent.children()).flatten() {
            let Some(id) = container_id(&cgroup) else { continue };
            let starter = known.get(&cgroup.id).copied().unwrap_or_else(|| starter_of(&id));
            starters.insert(cgroup.id, starter);
            of_jobs.extend(starter.map(|_| cgroup));
        }
        of_jobs
    }

    pub fn containers_among(&self, cgroups: &[Cgroup]) -> Vec<Container> {
        let starters = self.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let container = |cgroup: &Cgroup| {
            let starter = (*starters.get(&cgroup.id)?)?;
            Some(Container { cgroup: cgroup.id, starter, layer: writable_layer(cgroup) })
        };
        cgroups.iter().filter_map(container).collect()
    }
}

fn container_id(cgroup: &Cgroup) -> Option<String> {
    let name = cgroup.name();
    let id = name.trim_start_matches("docker-").trim_end_matches(".scope");
    (id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| id.into())
}

fn read_json(path: &Path) -> Option<Value> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

fn data_root() -> PathBuf {
    let settings = read_json(Path::new(SETTINGS)).unwrap_or_default();
    settings["data-root"].as_str().unwrap_or(USUAL_DATA_ROOT).into()
}

fn starter_of(id: &str) -> Option<i32> {
    let container = read_json(&data_root().join("containers").join(id).join("config.v2.json"))?;
    starter_in(container["Name"].as_str()?)
}

fn starter_in(name: &str) -> Option<i32> {
    name.strip_prefix("/HTCJob")?.rsplit_once("_PID")?.1.parse().ok()
}

/// The upper directory of its root, once that is mounted.
fn writable_layer(cgroup: &Cgroup) -> Option<PathBuf> {
    let mounts = Process::new(cgroup.processes().into_iter().min()?).ok()?.mountinfo().ok()?;
    let root = mounts.into_iter().find(|mount| mount.mount_point == Path::new("/"))?;
    let layer = PathBuf::from(root.super_options.get("upperdir")?.as_ref()?);
    // A job could name a directory of its choice, in a namespace of its own.
    let beside = fs::symlink_metadata(layer.parent()?).ok()?;
    (beside.uid() == 0 && beside.mode() & 0o022 == 0).then_some(layer)
}

/// For `check`. `None` on a node without Docker.
pub fn where_layers_lie(execute: &[PathBuf]) -> Option<Finding> {
    let root = data_root();
    let device = filesystem::holding(&root).ok()?.device;
    let is_there =
        |directory: &PathBuf| filesystem::holding(directory).is_ok_and(|it| it.device == device);
    Some(if execute.iter().all(is_there) {
        Finding::ok("What a Docker job writes inside its container counts as its disk use.".into())
    } else {
        Finding::advice(
            format!(
                "Docker keeps its containers in {}, which is not on the execute partition, so what a \
                 job writes inside its container does not count as its disk use.",
                root.display()
            ),
            format!("Set data-root in {SETTINGS} to a directory on that partition."),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_htcondors_containers_have_a_starter() {
        let names = ["/HTCJob7_0_slot1_2_PID4711", "/HTCJob7_0__PID9", "/squid_PID1", "/HTCJob7_0"];
        assert_eq!(names.map(starter_in), [Some(4711), Some(9), None, None]);
    }
}
