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
}

impl Plan {
    pub fn has(&self, scenario: &str, all: bool) -> bool {
        let further = if all { self.further } else { "" };
        let mut prefixes = self.usual.split_whitespace().chain(further.split_whitespace());
        prefixes.any(|prefix| scenario.starts_with(prefix))
    }
}

/// The most that a scenario adds to its guest's time limit.
pub fn time_for(scenario: &str) -> Duration {
    Duration::from_mins(match scenario {
        "service_is_killed_1000_times" => 150,
        "escape_by_ways_that_no_brake_stops" | "service_holds_docker_jobs" => 12,
        "service_enables_a_stock_node" | "service_is_enabled_by_ansible" => 12,
        _ if scenario.starts_with("harmless_pauses") => 12,
        _ if scenario.starts_with("capability_") => 8,
        "site_overcommits_twice" | "grid_site_with_every_kind_of_job" => 20,
        _ => 4,
    })
}

/// Longest first. A scenario runs once for each kind of guest, in the first plan that has it.
pub fn all() -> Vec<Plan> {
    let reference = Guest::REFERENCE;
    let systemd = Guest { has_systemd: true, ..reference };
    let plan = |guest, usual, further| Plan { guest, usual, further };
    let kernel = |kernel, usual| {
        plan(
            Guest { kernel, ..reference },
            usual,
            "probes_ check_ gate_re innocent_asks memory_ disk_ use_leaves use_has use_of
             blocks_of_a_linked blocks_of_a_file unseen_ lossless_ slowing_ harmless_to real_
             escape_to escape_through escape_by escape_after escape_under restart_leaves pilot_loses",
        )
    };
    let filesystem = |filesystem, usual| {
        let further = "check_ gate_counts disk_ innocent_writes_and_deletes innocent_sparse_file
                       innocent_hard_links innocent_appends blocks_ unseen_ slowing_stalls real_ gate_fails
                       escape_to escape_through escape_is escape_by escape_on_a_p escape_behind
                       pilot_loses_one_payload_for_disk";
        plan(Guest { filesystem, ..reference }, usual, further)
    };
    let stalls =
        |kernel, filesystem| plan(Guest { kernel, filesystem, ..reference }, "", "slowing_stalls");
    vec![
        plan(
            reference,
            "condor_starts condor_memory condor_disk condor_five
             condor_brake_memory_known view_explain_fixes",
            "condor_ memory_huge_call_mlock_until verdict_that_is_late disk_private_tmp
             disk_several_partitions disk_too_much_input view_pool",
        ),
        plan(
            systemd,
            "service_is_killed_a_few service_installs_up",
            "service_installs service_resumes service_restarts service_upgrades service_holds
             service_enables service_says service_follows",
        ),
        plan(
            Guest { root: Root::Condor25Site, ..systemd },
            "",
            "service_enables service_is_enabled_by service_leaves_volumes",
        ),
        plan(reference, "", "stock_"),
        plan(systemd, "", "service_is_killed_1000"),
        plan(reference, "", "site_"),
        plan(reference, "pilot_loses account_reaches", "pilot_ account_ grace_"),
        plan(reference, "", "capability_"),
        plan(
            reference,
            "lossless_for_python slowing_stalls slowing_gives_way_without resume_outlasts_a_lack
             resume_of_a_slowed ration_and ration_that",
            "lossless_ slowing_ resume_ ration_",
        ),
        plan(reference, "escape_to_a_shared escape_behind escape_under", "escape_"),
        plan(reference, "crowd_hides", "real_ crowd_"),
        plan(reference, "", "startd_ shape_ outage_ hostile_ads hostile_names"),
        plan(
            reference,
            "commands_refuse probes_ gate_restarts_f gate_reads_each memory_eight_threads
             memory_huge_call_map memory_in_tmpfs disk_io_uring disk_shared_mapping disk_fallocate
             disk_deleted_file innocent_sparse_file verdict_finds
             pause_that_runs_out_frees pause_yields use_leaves unseen_by_a_shell restart_leaves",
            "commands_ release_ restart_ pause_ gate_ brake_ memory_ disk_",
        ),
        plan(
            Guest { root: Root::Condor25, ..reference },
            "condor_memory",
            "condor_ startd_ stock_ shape_ escape_from site_caps_jobs site_is_safe site_evicts site_retries view_pool
             view_explain_fixes account_ grace_ grid_",
        ),
        plan(
            reference,
            "check_ admin_dis admin_re hostile_job_sends view_top view_replay_a view_dash
             compatible_",
            "admin_ fault_ hostile_ view_",
        ),
        plan(
            reference,
            "",
            "innocent_ use_ blocks_of_a_linked blocks_of_a_file verdict_ harmless_ limit_
             unseen_ overcommit_ warning_",
        ),
        kernel(Kernel::V5_10, "memory_small_pages disk_writev memory_huge_call_map disk_io_uring"),
        kernel(Kernel::V6_1, "memory_huge_call_tmpfs disk_fallocate_at_once"),
        kernel(Kernel::Newest, "memory_huge_pages disk_shared_mapping gate_holds_a_call_whose"),
        plan(Guest { kernel: Kernel::Generic, ..reference }, "", "probes_ check_ gate_re memory_ disk_"),
        plan(
            Guest { kernel: Kernel::ElLike, ..reference },
            "",
            "probes_ check_ gate_ innocent_asks memory_small memory_huge disk_one disk_writev
             disk_fallocate_at_once disk_shared_mapping disk_neighbours escape_by_eight escape_after_thousands
             condor_memory condor_disk",
        ),
        plan(Guest { cpus: 32, ..reference }, "", "probes_ cpus_ slowing_stalls slowing_holds"),
        filesystem(Filesystem::Xfs, "disk_o_direct gate_counts_nothing blocks_of_clones"),
        filesystem(Filesystem::Btrfs, "disk_cp"),
        // Which locks a slowed job can hold depends on both.
        stalls(Kernel::V5_10, Filesystem::Xfs),
        stalls(Kernel::V5_10, Filesystem::Btrfs),
        stalls(Kernel::Newest, Filesystem::Xfs),
        stalls(Kernel::Newest, Filesystem::Btrfs),
    ]
}
