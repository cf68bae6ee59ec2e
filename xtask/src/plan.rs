//! Which scenarios run in which guest.

use std::time::Duration;

use crate::guest::{Filesystem, Guest};
use crate::images::Root;
use crate::kernels::Kernel;

/// One boot. Scenarios are chosen by the start of their names, given between spaces.
pub struct Plan {
    pub guest: Guest,
    /// What every run covers.
    usual: &'static str,
    /// What `--all` adds.
    further: &'static str,
    /// An emulated guest books the time for which the host ran another as its own jobs' time.
    pub runs_alone: bool,
}

impl Plan {
    pub fn has(&self, scenario: &str, all: bool) -> bool {
        let further = if all { self.further } else { "" };
        let mut prefixes = self.usual.split_whitespace().chain(further.split_whitespace());
        prefixes.any(|prefix| scenario.starts_with(prefix))
    }
}

/// It runs only when it is named in full, as it alone would take as long as the rest of the matrix.
/// The scenario that kills a few times checks the same.
pub const SOAK: &str = "service_is_killed_1000_times";

/// The most that a scenario adds to its guest's time limit.
pub fn time_for(scenario: &str) -> Duration {
    Duration::from_mins(match scenario {
        SOAK => 150,
        "escape_by_ways_that_no_brake_stops" | "service_holds_docker_jobs" => 12,
        "service_enables_a_stock_node" | "service_is_enabled_by_ansible" => 12,
        "service_lends_until_it_is_disabled" => 12,
        _ if scenario.starts_with("harmless_pauses") => 12,
        _ if scenario.starts_with("capability_") => 8,
        "blame_no_tree_for_the_daemons_end" => 8,
        "site_lends_and_evicts_only_borrowers" | "grid_site_with_every_kind_of_job" => 20,
        _ => 4,
    })
}

/// What the filesystem can change: how space is taken, counted, shared and given back.
const BY_FILESYSTEM: &str = "check_ gate_counts gate_fails disk_write disk_one disk_fallocate_at
    disk_shared_mapping disk_o_direct disk_cp disk_copy disk_deleted disk_inodes disk_neighbours
    innocent_writes_and_deletes innocent_sparse_file innocent_appends blocks_ unseen_while
    slowing_stalls_no_neighbour escape_to_a_shared escape_through escape_by_each escape_on_a_p
    blame_disk";

/// What the kernel can change: the hooks, the memory counters, and what a pause does to a thread.
const BY_KERNEL: &str = "probes_ check_ gate_re memory_small memory_huge_pages memory_in_
    memory_huge_call_map memory_huge_call_tmpfs memory_thrashing_without disk_aio disk_copy
    disk_io_uring disk_fallocate disk_shared_mapping disk_splice disk_writev use_leaves use_has
    lossless_for_every slowing_stalls slowing_lets restart_leaves pilot_loses_one_payload_for_memory
    blame_memory blame_disk_in_a blame_disk_in_names escape_to_shared_memory";

/// Longest first. A scenario runs once for each kind of guest, in the first plan that has it.
///
/// The reference guest runs them all. Any other runs those whose result its difference can change.
pub fn all() -> Vec<Plan> {
    let reference = Guest::REFERENCE;
    let ext4 = Guest { filesystem: Filesystem::Ext4, ..reference };
    let condor23 = Guest { root: Root::Condor23, ..ext4 };
    let plan = |guest, usual, further| Plan { guest, usual, further, runs_alone: false };
    let alone = |plan| Plan { runs_alone: true, ..plan };
    let with_systemd = |guest| Guest { has_systemd: true, ..guest };
    let kernel = |kernel| Guest { kernel, ..ext4 };
    let stalls = |kernel, filesystem| {
        plan(Guest { kernel, filesystem, ..reference }, "", "slowing_stalls_no_neighbour")
    };
    vec![
        plan(reference, "", "site_"),
        plan(
            with_systemd(reference),
            "service_is_killed_a_few service_installs_up",
            "service_installs service_is_killed service_resumes service_restarts service_upgrades service_holds
             service_enables service_says service_follows service_is_enabled_by service_leaves service_lends",
        ),
        plan(
            reference,
            "condor_starts condor_memory condor_disk condor_five
             condor_brake_memory_known view_explain_fixes",
            "condor_ memory_huge_call_mlock_until verdict_that_is_late disk_private_tmp
             disk_several_partitions disk_too_much_input view_pool",
        ),
        plan(reference, "", "startd_ shape_ outage_ hostile_ads hostile_names"),
        plan(reference, "", "stock_"),
        plan(
            condor23,
            "condor_memory",
            "condor_disk condor_evicts stock_ startd_is_checked startd_holds site_evicts
             account_reaches grace_saves outage_of_a_procd shape_of_a_parallel pilot_loses_one_payload_for_m",
        ),
        plan(reference, "pilot_loses account_reaches", "pilot_ account_ grace_ grid_"),
        plan(
            reference,
            "commands_refuse probes_ gate_restarts_f gate_reads_each memory_eight_threads
             memory_huge_call_map memory_in_tmpfs disk_io_uring disk_shared_mapping disk_fallocate
             disk_deleted_file innocent_sparse_file verdict_finds blocks_of_clones
             pause_that_runs_out_frees pause_yields pause_spares use_leaves unseen_by_a_shell
             restart_leaves",
            "commands_ release_ restart_ pause_ gate_ brake_ memory_ disk_",
        ),
        plan(
            reference,
            "",
            "innocent_ use_ blocks_ verdict_ harmless_ limit_ unseen_ overcommit_ warning_",
        ),
        plan(reference, "escape_to_a_shared escape_behind escape_under", "escape_"),
        alone(plan(reference, "", "slowing_holds")),
        plan(
            reference,
            "lossless_for_python slowing_stalls slowing_gives_way_without resume_outlasts_a_lack
             resume_of_a_slowed ration_and ration_that",
            "lossless_ slowing_ resume_ ration_",
        ),
        plan(
            reference,
            "check_ admin_dis admin_re hostile_job_sends view_top view_replay_a view_dash
             compatible_",
            "admin_ fault_ hostile_ view_ capability_",
        ),
        plan(reference, "blame_disk_in_a_file blame_disk_on_no_job_for_a_f blame_memory_not", "blame_"),
        plan(reference, "crowd_hides", "real_ crowd_"),
        plan(with_systemd(condor23), "", "service_enables service_leaves"),
        plan(
            kernel(Kernel::V5_10),
            "memory_small_pages disk_writev memory_huge_call_map disk_io_uring",
            BY_KERNEL,
        ),
        plan(
            kernel(Kernel::Newest),
            "memory_huge_pages disk_shared_mapping gate_holds_a_call_whose",
            BY_KERNEL,
        ),
        plan(ext4, "disk_o_direct gate_counts_nothing", BY_FILESYSTEM),
        plan(Guest { filesystem: Filesystem::Btrfs, ..reference }, "disk_cp", BY_FILESYSTEM),
        // With error injection, the gate has other hooks.
        plan(
            kernel(Kernel::ElLike),
            "",
            "probes_ check_ gate_re gate_holds gate_fails innocent_asks_in memory_huge_pages
             memory_huge_call_map disk_one disk_fallocate_at_once escape_after_thousands",
        ),
        plan(
            kernel(Kernel::V6_1),
            "memory_huge_call_tmpfs disk_fallocate_at_once",
            "probes_ check_ gate_reads_each",
        ),
        plan(kernel(Kernel::Generic), "", "probes_ check_"),
        alone(plan(Guest { cpus: 32, ..ext4 }, "", "probes_ cpus_ slowing_holds")),
        plan(Guest { has_two_numa_nodes: true, ..reference }, "", "numa_"),
        // Which locks a slowed job can hold depends on both.
        stalls(Kernel::V5_10, Filesystem::Xfs),
        stalls(Kernel::V5_10, Filesystem::Btrfs),
        stalls(Kernel::Newest, Filesystem::Xfs),
        stalls(Kernel::Newest, Filesystem::Btrfs),
    ]
}
