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
    let kernel = |kernel, usual| plan(Guest { kernel, ..reference }, usual, "probes_ m d");
    let filesystem =
        |filesystem, usual| plan(Guest { filesystem, ..reference }, usual, "d f5_w f6 f8");
    vec![
        plan(
            reference,
            "condor_starts condor_memory condor_disk condor_five condor_brake_memory_known condor_release",
            "condor_ m2_mlock_until v4_a_late d5 d6 d7_too",
        ),
        plan(
            reference,
            "commands_refuse probes_ gate_restarts_f m1_eight_t m2_map m3_tmpfs d1_io d1_shared d2 d3 f6_s v2",
            "commands_ release_ pause_ gate_ brake_ m d",
        ),
        plan(
            Guest { root: Root::Condor25, ..reference },
            "condor_memory condor_disk condor_held",
            "condor_",
        ),
        plan(reference, "", "f v limit_ overcommit_"),
        kernel(Kernel::V5_10, "m1_small d1_write m2_map d1_io"),
        kernel(Kernel::V6_1, "m2_tmpfs d2_fallocate"),
        kernel(Kernel::Newest, "m1_huge d1_shared"),
        filesystem(Filesystem::Xfs, "d1_o_direct"),
        filesystem(Filesystem::Btrfs, "d1_cp"),
    ]
}
