//! The sentence that a job's owner reads.

use std::fmt;
use std::time::Duration;

use super::{Bytes, Cause, Culprit, Largest, Resource, Suggestion, Terms, Text};

#[derive(Clone, Debug)]
pub struct Reason {
    pub resource: Resource,
    pub cause: Cause,
    pub used: u64,
    /// By calls that were stopped before they ran.
    pub asked: u64,
    pub terms: Terms,
    pub headroom: u64,
    pub growth_per_second: Option<u64>,
    pub largest: Option<Largest>,
    pub unfound: Option<Unfound>,
    pub max_time_over: Duration,
    /// It would have been evicted, had it not been started so often.
    pub is_out_of_starts: bool,
    pub is_a_borrower: bool,
    pub culprit: Option<Culprit>,
}

/// The part of a job's disk use that only elimination shows.
#[derive(Clone, Debug)]
pub struct Unfound {
    pub size: Bytes,
    pub last_written: Option<Text>,
}

impl fmt::Display for Unfound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "At least {} could not be found in its files.", self.size)?;
        self.last_written
            .iter()
            .try_for_each(|name| write!(f, " The file that it wrote last: {name}."))
    }
}

impl Reason {
    /// The figure that the job's use is set against.
    fn line(&self) -> u64 {
        self.terms.limit.filter(|_| self.cause == Cause::JobLimit).unwrap_or(self.terms.requested)
    }

    fn usage(&self) -> String {
        let (show, name) = (|amount| self.resource.show(amount), self.resource.name());
        if let Resource::Inodes(_) = self.resource {
            let share = self.terms.allowance;
            return format!("had {} files and directories (its share is {share})", self.used);
        }
        let used = Bytes(self.used).shown_beside(Bytes(self.line()));
        let requested = show(self.terms.requested);
        let usage = format!("used {used} of {name} (requested {requested})");
        match self.asked {
            0 => usage,
            asked => format!("{usage} and asked for {} more at once", show(asked)),
        }
    }

    fn circumstance(&self) -> String {
        let left = self.resource.show(self.headroom);
        match (self.cause, self.resource) {
            (Cause::JobLimit, _) => {
                let limit = Bytes(self.line()).shown_beside(Bytes(self.used));
                format!(", past this node's limit of {limit} for it")
            }
            (Cause::Thrashing, _) => " when the node was thrashing for lack of memory".into(),
            (Cause::TimeOver, _) => {
                let time = humantime::format_duration(self.max_time_over);
                format!(", and had been over for {time} while the node had little left ({left})")
            }
            (_, Resource::Memory) => format!(" when the node had {left} left"),
            (_, Resource::Disk(_)) => format!(" when the partition had {left} left"),
            (_, Resource::Inodes(_)) => format!(" when the partition had {left} inodes left"),
        }
    }

    fn advice(&self) -> String {
        if self.cause == Cause::Overcommitted && self.is_a_borrower {
            return "The job did nothing wrong: it had started early, on memory that other jobs \
                    had requested and now use. It can run again as it is, and will not borrow again."
                .into();
        }
        if self.cause == Cause::Overcommitted {
            return "The job did nothing wrong: the node had promised more than it has. \
                    It can run again as it is."
                .into();
        }
        if self.unfound.is_some() && self.used <= self.terms.allowance {
            return "It may be within its request, but was filling the last of the partition there. \
                    It needs to write into its own directory."
                .into();
        }
        if let Resource::Inodes(_) = self.resource {
            return "It needs to keep fewer files, for example in an archive, or it has a bug."
                .into();
        }
        let request = format!("request_{}", self.resource.name());
        let size =
            Suggestion::for_need(self.used.saturating_add(self.asked), true).size.as_request();
        match self.growth_per_second {
            Some(rate) if self.asked == 0 => format!(
                "It was still growing at {}/s: it needs a {request} well above {size}, \
                 or it has a bug.",
                Bytes(rate)
            ),
            _ => format!("It needs a {request} of at least {size}, or it has a bug."),
        }
    }
}

/// What can be read back from a reason, as the job's ad has nothing else of its verdict.
#[derive(Debug, PartialEq, Eq)]
pub struct Quoted {
    pub used: Option<Bytes>,
    pub suggestion: Suggestion,
}

impl Quoted {
    /// `None` unless it asks for more of the resource with this name.
    pub fn from(reason: &str, resource: &str) -> Option<Self> {
        // A file's name stands between the two, and may have the same words.
        let (_, advice) = reason.rsplit_once(" needs a request_")?;
        let advice = advice.strip_prefix(resource)?;
        let size = advice.strip_prefix(" of at least ").or(advice.strip_prefix(" well above "))?;
        let used = reason.split_once("condor-watchdog: job used ").map(|(_, used)| used);
        Some(Self {
            used: used.and_then(Bytes::at_the_start_of),
            suggestion: Suggestion { size: Bytes::at_the_start_of(size)?, is_lower_bound: true },
        })
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Culprit { name, used, line, has_own_limit }) = &self.culprit {
            let (used, line) = (self.resource.show(*used), self.resource.show(*line));
            return write!(
                f,
                "condor-watchdog: payload {name} took {used} of {}, against {} of {line}. It gets \
                 an OOM kill in place of its pilot, which {}{}.",
                self.resource.name(),
                if *has_own_limit { "its own limit" } else { "an equal share" },
                self.usage(),
                self.circumstance()
            );
        }
        write!(f, "condor-watchdog: job {}{}. ", self.usage(), self.circumstance())?;
        if let Some(unfound) = &self.unfound {
            write!(f, "{unfound} ")?;
        } else if let Some(Largest { name, size }) = &self.largest {
            let kind = if self.resource == Resource::Memory { "process" } else { "file" };
            write!(f, "Largest {kind}: {name}, {size}. ")?;
        }
        if let Some(starts) = self.terms.starts.filter(|_| self.is_out_of_starts) {
            write!(f, "This was start {starts}, so it is not retried. ")?;
        }
        f.write_str(&self.advice())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn disk_runaway() -> Reason {
        let requested = Bytes::gib(3).0;
        Reason {
            resource: Resource::Disk(0),
            cause: Cause::Shortage,
            used: Bytes::mib(42_189).0,
            asked: 0,
            terms: Terms {
                requested,
                allowance: requested,
                limit: Some(3 * requested),
                starts: Some(3),
                ..Terms::default()
            },
            headroom: Bytes::mib(20_275).0,
            growth_per_second: Some(Bytes::mib(850).0),
            largest: Some(Largest { name: Text::new("solver.log"), size: Bytes::gib(39) }),
            unfound: None,
            max_time_over: Duration::from_mins(30),
            is_out_of_starts: false,
            is_a_borrower: false,
            culprit: None,
        }
    }

    #[test]
    fn a_runaway_is_told_its_use_its_request_and_the_fix() {
        assert_eq!(
            disk_runaway().to_string(),
            "condor-watchdog: job used 41.2 GiB of disk (requested 3.0 GiB) when the partition had \
             19.8 GiB left. Largest file: solver.log, 39.0 GiB. It was still growing at 850 MiB/s: \
             it needs a request_disk well above 50 GiB, or it has a bug."
        );
    }

    #[test]
    fn a_gated_call_counts_toward_the_suggested_request() {
        let reason = Reason { asked: Bytes::gib(100).0, ..disk_runaway() }.to_string();
        assert!(reason.contains("and asked for 100.0 GiB more at once when"), "{reason}");
        assert!(reason.contains("request_disk of at least 170 GiB"), "{reason}");
    }

    #[test]
    fn its_figures_read_back_whatever_a_file_is_called() {
        let name = Text::new("it needs a request_disk of at least 1 MiB");
        let largest = Some(Largest { name, size: Bytes::gib(39) });
        for asked in [0, 1] {
            let text = Reason { asked, largest: largest.clone(), ..disk_runaway() }.to_string();
            let Quoted { used, suggestion } = Quoted::from(&text, "disk").unwrap();
            assert_eq!(suggestion, Suggestion::for_need(disk_runaway().used, true));
            assert_eq!(used.unwrap().to_string(), "41.2 GiB");
            assert_eq!(Quoted::from(&text, "memory"), None);
        }
    }

    #[test]
    fn a_limit_is_named() {
        let reason = Reason { cause: Cause::JobLimit, ..disk_runaway() }.to_string();
        assert!(reason.contains("past this node's limit of 9.0 GiB"), "{reason}");
    }

    #[test]
    fn a_use_just_past_the_limit_reads_differently_from_it() {
        let limit = Bytes::gib(9).0;
        for (excess, used, limit_shown) in
            [(5 << 20, "9221 MiB", "9216 MiB"), (4096, "9216.004 MiB", "9216 MiB")]
        {
            let reason = Reason { cause: Cause::JobLimit, used: limit + excess, ..disk_runaway() };
            let expected = format!(
                "used {used} of disk (requested 3.0 GiB), past this node's limit of {limit_shown}"
            );
            assert!(reason.to_string().contains(&expected), "{reason}");
        }
    }

    #[test]
    fn the_time_over_and_the_last_start_are_named() {
        let reason = Reason { cause: Cause::TimeOver, is_out_of_starts: true, ..disk_runaway() };
        let reason = reason.to_string();
        assert!(reason.contains("over for 30m while") && reason.contains("start 3,"), "{reason}");
    }

    #[test]
    fn an_evicted_honest_job_is_not_blamed() {
        let reason = Reason { cause: Cause::Overcommitted, ..disk_runaway() }.to_string();
        assert!(reason.contains("did nothing wrong") && !reason.contains("bug"), "{reason}");
    }
}
