//! Which scenarios run in which guest.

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

/// Longest first. A scenario runs once for each kind of guest, in the first plan that has it.
pub fn all() -> Vec<Plan> {
    let reference = Guest::REFERENCE;
    let plan = |guest, usual, further| Plan { guest, usual, further };
    let kernel = |kernel, usual| plan(Guest { kernel, ..reference }, usual, "m d gate_");
    let filesystem = |filesystem, usual| {
        plan(
            Guest { filesystem, ..reference },
            usual,
            "d f5 f6 f7 f8 f9_outside_fills_the_p f10 v1 v3_slow_to_free_its_d gate_restarts_f gate_restarts_w gate_leaves",
        )
    };
    vec![
        plan(reference, "condor_ d5 d6 d7", "m2_mlock_until v4_a_late"),
        plan(Guest { root: Root::Condor25, ..reference }, "condor_", "d5 d6 d7 v4_a_late"),
        plan(
            reference,
            "commands_ probes_ release_ pause_ gate_ limit_ overcommit_ f2 f4 f5_w f6 f10 v1 v2 v3_slow_to_free_its_d v4_a_new v6",
            "f v",
        ),
        plan(
            reference,
            "m1_eight m2_map m2_huge m3_tmpfs m5 m7 d1_io d1_shared d1_one d2 d3 d4_e",
            "m d brake_",
        ),
        kernel(
            Kernel::V5_10,
            "probes_ m1_small d1_write brake_memory_unknown brake_disk_known m2_map d1_io",
        ),
        kernel(Kernel::V6_1, "probes_ m2_tmpfs d2_fallocate"),
        kernel(Kernel::Newest, "probes_ m1_huge d1_shared"),
        filesystem(Filesystem::Xfs, "d1_one f8"),
        filesystem(Filesystem::Btrfs, "d1_cp f5_w"),
    ]
}
