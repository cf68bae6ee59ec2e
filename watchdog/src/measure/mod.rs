//! Reads what is really in use, from cgroupfs, procfs and the filesystems.

pub mod cgroup;
mod figures;
pub mod filesystem;
pub mod job_cgroups;
pub mod job_memory;
pub mod node_memory;
pub mod scratch;
