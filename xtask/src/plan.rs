//! Which scenarios run in which guest.

use std::time::Duration;

use crate::guest::{Filesystem, Guest};
use crate::images::{Kernel, Root};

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
        "service_is_killed_200_times" => 90,
        "site_overcommits_twice" => 20,
        _ => 4,
    })
}

/// Longest first. A scenario runs once for each kind of guest, in the first plan that has it.
pub fn all() -> Vec<Plan> {
    let reference = Guest::REFERENCE;
    let systemd = Guest { has_systemd: true, ..reference };
    let plan = |guest, usual, further| Plan { guest, usual, further };
    let kernel = |kernel, usual| {
        plan(Guest { kernel, ..reference }, usual, "probes_ check_ gate_re f4_asks m d")
    };
    let filesystem = |filesystem, usual| {
        plan(Guest { filesystem, ..reference }, usual, "check_ gate_counts d f5_w f6 f8")
    };
    vec![
        plan(
            reference,
            "condor_starts condor_memory condor_disk condor_five condor_brake_memory_known view_explain_fixes",
            "condor_ m2_mlock_until v4_a_late d5 d6 d7_too view_pool",
        ),
        plan(
            systemd,
            "service_is_killed_a_few service_installs_up",
            "service_installs service_r2 service_holds",
        ),
        plan(systemd, "", "service_is_killed_200"),
        plan(reference, "", "site_"),
        plan(reference, "", "startd_ r2_ r3_ r6_forges r7_names r8_"),
        plan(
            reference,
            "commands_refuse probes_ gate_restarts_f gate_reads m1_eight_t m2_map m3_tmpfs d1_io d1_shared d2 d3 f6_s f7_writes_much v2",
            "commands_ release_ pause_ gate_ brake_ m d",
        ),
        plan(
            Guest { root: Root::Condor25, ..reference },
            "condor_memory",
            "condor_ startd_ r3_the_startd_lacks r8_ site_caps_j site_is_s site_ev site_ret view_pool view_explain_fixes",
        ),
        plan(
            reference,
            "check_ admin_dis admin_re r6_sends view_top view_replay_a view_dash",
            "admin_ r1_ r4_ r5_ r6_ r7_ view_",
        ),
        plan(reference, "", "f v limit_ overcommit_ warning_"),
        kernel(Kernel::V5_10, "m1_small d1_writev m2_map d1_io"),
        kernel(Kernel::V6_1, "m2_tmpfs d2_fallocate"),
        kernel(Kernel::Newest, "m1_huge d1_shared"),
        filesystem(Filesystem::Xfs, "d1_o_direct gate_counts_nothing"),
        filesystem(Filesystem::Btrfs, "d1_cp"),
    ]
}
