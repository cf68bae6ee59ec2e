//! The job that has caused a shortage goes, wherever the bytes lie, and no other does.

mod kernel_memory;
mod shared_memory;
mod small_map;
mod trees;
mod unfound;

use super::Scenario;
use crate::harm::Harm::{CanaryNotCaught, MemoryExhausted, OffenderRanOn, PartitionFull};
use crate::harm::NO_HARM;

pub const ALL: &[Scenario] = &[
    ("blame_disk_in_a_file_of_roots", &[PartitionFull], unfound::spool),
    ("blame_disk_past_a_limit", &[PartitionFull], unfound::past_its_limit),
    ("blame_disk_beside_a_busy_neighbour", &[PartitionFull], unfound::beside_a_busy_neighbour),
    ("blame_disk_in_names_and_attributes", &[PartitionFull], unfound::metadata),
    ("blame_disk_in_another_subvolume", &[PartitionFull], unfound::subvolume),
    ("blame_disk_in_a_mounted_image", &[PartitionFull], unfound::image),
    ("blame_disk_on_no_job_for_an_uncounted_outsider", &[CanaryNotCaught], unfound::outsider),
    ("blame_disk_on_no_job_for_a_filled_range", &[CanaryNotCaught], unfound::preallocated),
    ("blame_memory_not_on_the_reader", &[MemoryExhausted], shared_memory::reader_stays),
    ("blame_memory_on_the_locker", &[OffenderRanOn], shared_memory::locker_goes),
    ("blame_memory_on_neither_sharer", &[MemoryExhausted], shared_memory::sharers_stay),
    ("blame_memory_in_tables_and_pipes", &[MemoryExhausted], kernel_memory::limit_holds),
    ("blame_no_tree_for_the_daemons_end", NO_HARM, trees::walks_are_bounded),
    ("probes_remember_on_many_cpus", NO_HARM, small_map::remembers),
    ("numa_node_runs_out", &[MemoryExhausted], kernel_memory::bound_runaway),
];
