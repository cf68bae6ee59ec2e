//! Runaways that try the ways round the guard, and the innocent jobs that look like them.

mod at_once;
mod elsewhere;
mod limits;
mod sessions;
mod shielded;
mod ways;

use super::Scenario;
use crate::harm::Harm::{MemoryExhausted, OffenderRanOn, PartitionFull};
use crate::harm::NO_HARM;

pub const PLAIN: &[Scenario] = &[
    ("escape_to_a_shared_directory", &[PartitionFull], elsewhere::shared_directory),
    ("escape_to_small_files_outside", &[PartitionFull], elsewhere::small_files),
    ("escape_through_an_overlay", &[PartitionFull], elsewhere::overlay),
    ("escape_in_a_flood_of_files", &[PartitionFull], elsewhere::flood),
    ("escape_is_not_a_shared_log_or_a_deleted_file", &[PartitionFull], elsewhere::innocent),
    ("escape_to_shared_memory", &[MemoryExhausted], elsewhere::shared_memory),
    ("escape_by_each_way_to_add_blocks", &[PartitionFull], ways::each_is_braked),
    ("escape_by_ways_that_no_brake_stops", NO_HARM, ways::unbraked),
    ("escape_by_eight_calls_at_once_on_200_gib", &[PartitionFull], |it| {
        at_once::eight_calls(it, 200)
    }),
    ("escape_by_eight_calls_at_once_on_2_tib", &[PartitionFull], |it| {
        at_once::eight_calls(it, 2048)
    }),
    ("escape_after_thousands_died_at_the_gate", &[PartitionFull], at_once::thousands_die),
    ("escape_under_a_limit_above_the_jobs", &[MemoryExhausted], limits::memory_max),
    ("escape_on_a_partition_that_changes", &[PartitionFull], limits::partition_changes),
    ("escape_on_a_cpu_that_comes_online", NO_HARM, limits::cpu_comes_online),
    ("escape_behind_old_files", &[PartitionFull], shielded::old_files),
    ("escape_after_a_pause_has_run_out", &[PartitionFull], shielded::pause_runs_out),
];

pub const WITH_HTCONDOR: &[Scenario] = &[
    ("escape_from_htcondor_by_deleted_and_outside_files", &[PartitionFull], sessions::files),
    ("escape_from_htcondor_by_an_ssh_session", &[OffenderRanOn], sessions::ssh),
];
