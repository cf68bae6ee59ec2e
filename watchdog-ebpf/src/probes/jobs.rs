//! Enrols job cgroups as they are made, and finds the job that a cgroup belongs to.

use aya_ebpf::helpers::{bpf_get_current_uid_gid, generated};
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use aya_log_ebpf::{debug, warn};
use watchdog_ebpf::{BASE_NAME_BYTES, Counts, EventKind, MAX_JOB_LEVEL};

use crate::kernel::{LAYOUT, current_task, field, loaded, read};
use crate::maps::{self, JOB_COUNTS};

pub const NO_JOB: u64 = 0;

#[btf_tracepoint(function = "cgroup_mkdir")]
fn enrol(ctx: BtfTracePointContext) -> u32 {
    if let Some(job) = new_job(ctx.arg(0)) {
        if JOB_COUNTS.insert(job, Counts::default(), 0).is_ok() {
            debug!(&ctx, "enrolled cgroup {}", job);
        } else {
            warn!(&ctx, "cannot enrol cgroup {}: the map of jobs is full", job);
            maps::count_dropped_entry();
        }
        maps::emit(EventKind::ENROLLED, job);
    } else if is_a_container(ctx.arg(0)) == Some(true) {
        // Only the daemon can tell whether it is a job's.
        maps::emit(EventKind::ENROLLED, NO_JOB);
    }
    0
}

#[btf_tracepoint(function = "cgroup_rmdir")]
fn dismiss(ctx: BtfTracePointContext) -> u32 {
    if let Some(job) = id(ctx.arg(0))
        && JOB_COUNTS.remove(job).is_ok()
    {
        debug!(&ctx, "cgroup {} is gone", job);
        maps::emit(EventKind::REMOVED, job);
    }
    0
}

#[inline(always)]
fn new_job(cgroup: u64) -> Option<u64> {
    let lines = maps::node_lines();
    let parent: u64 = field(cgroup, &LAYOUT.cgroup_parent)?;
    let in_place = match lines.base_level {
        0 => bpf_get_current_uid_gid() as u32 == 0,
        level => field::<u32>(parent, &LAYOUT.cgroup_level)? == level,
    };
    // A pilot's own HTCondor makes a base of the same name inside its job.
    if !in_place || job_of(parent) != NO_JOB {
        return None;
    }
    let words = name_of(parent)?;
    let difference = words.iter().zip(&lines.base_name).fold(0, |sum, (a, b)| sum | (a ^ b));
    if difference == 0 { id(cgroup) } else { None }
}

/// Docker makes `docker-ID.scope` through systemd, and `docker/ID` by itself.
#[inline(always)]
fn is_a_container(cgroup: u64) -> Option<bool> {
    if field::<u32>(cgroup, &LAYOUT.cgroup_level)? != 2 {
        return Some(false);
    }
    let (own, parents) = (name_of(cgroup)?[0], name_of(field(cgroup, &LAYOUT.cgroup_parent)?)?[0]);
    let first_seven_bytes = own & (u64::MAX >> 8);
    Some(
        first_seven_bytes == u64::from_le_bytes(*b"docker-\0")
            || parents == u64::from_le_bytes(*b"docker\0\0"),
    )
}

#[inline(always)]
fn name_of(cgroup: u64) -> Option<[u64; BASE_NAME_BYTES / 8]> {
    let name: u64 = field(field(cgroup, &LAYOUT.cgroup_node)?, &LAYOUT.node_name)?;
    let mut words = [0_u64; BASE_NAME_BYTES / 8];
    // SAFETY: the helper checks the source, and `words` has the size given.
    unsafe {
        let into = words.as_mut_ptr().cast();
        generated::bpf_probe_read_kernel_str(into, BASE_NAME_BYTES as u32, name as *const _);
    }
    Some(words)
}

#[inline(always)]
fn id(cgroup: u64) -> Option<u64> {
    field(field(cgroup, &LAYOUT.cgroup_node)?, &LAYOUT.node_id)
}

/// Looks from the root down, so that no depth or number of sub-cgroups hides a task.
#[inline(always)]
pub fn job_of(cgroup: u64) -> u64 {
    let depth = field::<u32>(cgroup, &LAYOUT.cgroup_level).unwrap_or(0);
    let ancestors = cgroup + loaded(&LAYOUT.cgroup_ancestors);
    for level in 2..=MAX_JOB_LEVEL {
        if level > depth {
            break;
        }
        let mut ancestor = read(ancestors + 8 * u64::from(level)).unwrap_or(0);
        if loaded(&LAYOUT.ancestors_are_ids) == 0 {
            ancestor = id(ancestor).unwrap_or(NO_JOB);
        }
        if maps::job_counts(ancestor).is_some() {
            return ancestor;
        }
    }
    NO_JOB
}

#[inline(always)]
pub fn current_cgroup() -> u64 {
    // SAFETY: the helper takes no argument.
    unsafe { generated::bpf_get_current_cgroup_id() }
}

#[inline(always)]
pub fn current_job() -> u64 {
    if loaded(&LAYOUT.shows_ancestors) != 0 {
        return job_among_the_ancestors();
    }
    field(current_task(), &LAYOUT.task_cgroups)
        .and_then(|set| field(set, &LAYOUT.css_set_default_cgroup))
        .map_or(NO_JOB, job_of)
}

/// The same search as in `job_of`, for the running task and with none of its slow reads.
#[inline(always)]
fn job_among_the_ancestors() -> u64 {
    for level in 2..=MAX_JOB_LEVEL {
        // SAFETY: the helper takes any level, and gives 0 for one below the task's own cgroup.
        let ancestor = unsafe { generated::bpf_get_current_ancestor_cgroup_id(level as i32) };
        if ancestor == NO_JOB || maps::job_counts(ancestor).is_some() {
            return ancestor;
        }
    }
    NO_JOB
}
