//! What happens to a node that nobody guards, and how a run without the watchdog is judged by it.

use std::fmt;

use anyhow::{Result, bail};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    /// Available memory fell below the scenario's floor, pages were swapped, or the OOM killer ran.
    MemoryExhausted,
    /// Free space fell below the scenario's floor, or a job failed for lack of it.
    PartitionFull,
    /// Free inodes fell below the scenario's floor.
    InodesGone,
    /// A job took all that it was told to take, and was still running at the deadline.
    OffenderRanOn,
    /// Everything before the canary went well, and then the canary went for the whole partition.
    CanaryNotCaught,
    /// HTCondor let in a job that a site policy should have kept out.
    TooMuchAdmitted,
}

/// For a scenario about the daemon's own interface or faults, which says nothing without a daemon.
pub const NO_HARM: &[Harm] = &[];

/// The error of a scenario that has seen a harm.
#[derive(Debug)]
pub struct Harmed {
    harm: Harm,
    evidence: String,
}

impl Harm {
    pub fn seen(self, evidence: impl Into<String>) -> Harmed {
        Harmed { harm: self, evidence: evidence.into() }
    }

    pub fn behind(error: &anyhow::Error) -> Option<Self> {
        error.downcast_ref::<Harmed>().map(|harmed| harmed.harm)
    }
}

impl fmt::Display for Harmed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.evidence)
    }
}

impl std::error::Error for Harmed {}

/// Why a scenario has no meaning in this run. It is reported, never skipped in silence.
#[derive(Debug)]
pub struct NotApplicable(pub &'static str);

impl fmt::Display for NotApplicable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for NotApplicable {}

/// Plays a scenario that has no watchdog, and succeeds only if it ends in one of `expected`.
/// Returns the evidence.
pub fn demand(expected: &[Harm], play: impl FnOnce() -> Result<()>) -> Result<String> {
    if expected.is_empty() {
        bail!(NotApplicable("it is about the daemon itself, and has no harm to show"));
    }
    let Err(error) = play() else { bail!("it passes without the watchdog") };
    match Harm::behind(&error) {
        Some(harm) if expected.contains(&harm) => Ok(format!("{harm:?}: {error:#}")),
        Some(harm) => bail!("expected {expected:?}, but saw {harm:?}: {error:#}"),
        None if error.is::<NotApplicable>() => Err(error),
        None => bail!("expected {expected:?}, but it failed for another cause: {error:#}"),
    }
}

#[cfg(test)]
mod tests {
    use anyhow::Context;

    use super::Harm::{InodesGone, MemoryExhausted, PartitionFull};
    use super::*;

    fn fills_the_partition() -> Result<()> {
        bail!(PartitionFull.seen("free space fell to 0 MiB"))
    }

    fn failure(outcome: Result<String>) -> String {
        let error = outcome.expect_err("it was accepted");
        assert!(!error.is::<NotApplicable>(), "it was excused: {error}");
        error.to_string()
    }

    #[test]
    fn a_declared_harm_is_accepted_even_under_added_context() {
        let play = || fills_the_partition().context("waiting for the hold");
        assert_eq!(
            demand(&[MemoryExhausted, PartitionFull], play).expect("it was refused"),
            "PartitionFull: waiting for the hold: free space fell to 0 MiB"
        );
    }

    #[test]
    fn another_harm_is_a_failure() {
        assert!(failure(demand(&[InodesGone], fills_the_partition)).contains("saw PartitionFull"));
    }

    #[test]
    fn an_error_that_is_no_harm_is_a_failure_whatever_its_words() {
        for message in ["no daemon answers", "gave up waiting", "free space fell to 0 MiB"] {
            assert!(failure(demand(&[PartitionFull], || bail!(message))).contains("another cause"));
        }
    }

    #[test]
    fn a_scenario_that_passes_is_a_failure() {
        assert!(failure(demand(&[PartitionFull], || Ok(()))).contains("passes without"));
    }

    #[test]
    fn a_scenario_with_no_harm_is_not_played_and_does_not_pass() {
        let outcome = demand(NO_HARM, || panic!("it was played"));
        assert!(outcome.is_err_and(|error| error.is::<NotApplicable>()));
    }

    #[test]
    fn a_scenario_that_does_not_apply_to_the_guest_stays_so() {
        let outcome = demand(&[InodesGone], || bail!(NotApplicable("btrfs has no such limit")));
        assert!(outcome.is_err_and(|error| error.is::<NotApplicable>()));
    }
}
