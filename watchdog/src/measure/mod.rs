//! Reads what is really in use, from cgroupfs, procfs and the filesystems.

pub mod cgroup;
pub mod confinements;
mod figures;
mod file_record;
pub mod filesystem;
mod handles;
mod images;
pub mod job_cgroups;
pub mod job_memory;
mod mappings;
pub mod node_memory;
pub mod payloads;
pub mod scratch;
pub mod shared_memory;

pub use file_record::FileRecord;
