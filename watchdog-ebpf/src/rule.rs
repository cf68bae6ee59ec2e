//! The rule by which the probes let a job run, ask the daemon to freeze it, or stop it themselves.
//!
//! A parent can see its child stop, but not a frozen cgroup. So ahead of each line at which the
//! probes stop a job, they alert the daemon, and the signal comes only if that is late.

/// Thresholds on one rising value.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lines {
    pub wake: i64,
    /// A node's reserve, or a job's allowance.
    pub soft: i64,
    /// A node's floor, or a job's limit.
    pub hard: i64,
    /// How far ahead of `hard` the alert comes.
    pub hard_lead: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Zone {
    Clear,
    Soft,
    Hard,
}

/// Where a job stands against its own lines.
#[derive(Clone, Copy)]
pub struct Position {
    pub zone: Zone,
    /// The zone that it is about to be in.
    pub ahead: Zone,
    pub wakes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Response {
    Run,
    /// The job runs on until the daemon freezes it.
    Alert,
    Stop,
}

impl Lines {
    pub const NEVER: Self = Self { wake: i64::MAX, soft: i64::MAX, hard: i64::MAX, hard_lead: 0 };
    /// For a job that is over, or whose request is unknown: it brakes at the node's reserve.
    pub const SPENT: Self = Self { soft: i64::MIN, ..Self::NEVER };

    #[inline(always)]
    pub fn zone(&self, value: i64) -> Zone {
        self.zone_ahead(value, 0, 0)
    }

    #[inline(always)]
    fn zone_ahead(&self, value: i64, soft_lead: i64, hard_lead: i64) -> Zone {
        if value + hard_lead > self.hard {
            Zone::Hard
        } else if value + soft_lead > self.soft {
            Zone::Soft
        } else {
            Zone::Clear
        }
    }
}

impl Position {
    pub const CLEAR: Self = Self { zone: Zone::Clear, ahead: Zone::Clear, wakes: false };
    pub const SPENT: Self = Self { zone: Zone::Soft, ahead: Zone::Soft, wakes: false };

    /// The allowance has no lead, as a job within it must not be paused.
    #[inline(always)]
    pub fn of(value: i64, lines: &Lines) -> Self {
        let ahead = lines.zone_ahead(value, 0, lines.hard_lead);
        Self { zone: lines.zone(value), ahead, wakes: value > lines.wake }
    }

    /// For two upper bounds on the same use.
    #[inline(always)]
    pub fn lesser(self, other: Self) -> Self {
        Self {
            zone: self.zone.min(other.zone),
            ahead: self.ahead.min(other.ahead),
            wakes: self.wakes && other.wakes,
        }
    }

    /// For a job that the node's lines do not brake.
    #[inline(always)]
    pub fn response_alone(self) -> Response {
        match (self.zone, self.ahead) {
            (Zone::Hard, _) => Response::Stop,
            (_, Zone::Hard) => Response::Alert,
            _ => Response::Run,
        }
    }
}

#[inline(always)]
fn must_brake(node: Zone, job: Zone) -> bool {
    matches!((node, job), (Zone::Hard, _) | (_, Zone::Hard) | (Zone::Soft, Zone::Soft))
}

/// The node's lines on one resource.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SupplyLines {
    pub lines: Lines,
    /// How far ahead of the reserve the alert comes.
    pub soft_lead: i64,
    /// No grace moves the floor's line past this one.
    pub last: i64,
    /// 1 until the first alert after these lines were drawn.
    pub has_grace: u64,
    /// What the huge calls that were under way when these lines were drawn may yet take.
    pub under_way: i64,
    /// The level at that time, less the sum of all reservations until then.
    pub level_less_reserved: i64,
}

impl SupplyLines {
    pub const NEVER: Self = Self {
        lines: Lines::NEVER,
        soft_lead: 0,
        last: i64::MAX,
        has_grace: 0,
        under_way: 0,
        level_less_reserved: 0,
    };

    /// What a huge call has to be checked for: its own `amount`, or more if others have been let
    /// through that `level` does not show yet. `reserved` is the sum of all, its own included.
    #[inline(always)]
    pub fn with_reservations(&self, level: i64, amount: i64, reserved: u64) -> i64 {
        let by_reservations = self.level_less_reserved.wrapping_add(reserved as i64) - level;
        amount.max(by_reservations) + self.under_way
    }

    /// If not, the job runs.
    #[inline(always)]
    pub fn may_brake(&self, value: i64, job: Position) -> bool {
        must_brake(self.lines.zone_ahead(value, self.soft_lead, self.lines.hard_lead), job.ahead)
    }

    /// For a job that is about to add `extra` to the node's `level`.
    #[inline(always)]
    pub fn respond(&mut self, level: i64, extra: i64, job: Position) -> Response {
        if !self.may_brake(level + extra, job) {
            return Response::Run;
        }
        if self.has_grace != 0 {
            self.give_grace(level);
        }
        let stops = must_brake(self.lines.zone(level + extra), job.zone);
        if stops { Response::Stop } else { Response::Alert }
    }

    /// A job can find the node past a line already, because something else took it there. The
    /// daemon then gets half of the usual lead, counted from here.
    #[inline(always)]
    fn give_grace(&mut self, level: i64) {
        let Lines { soft, hard, hard_lead, .. } = &mut self.lines;
        *soft = (*soft).max(level + (self.soft_lead >> 1));
        *hard = (*hard).max(self.last.min(level + (*hard_lead >> 1)));
        self.has_grace = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::Response::{Alert, Run, Stop};
    use super::*;

    const NODE: SupplyLines = SupplyLines {
        lines: Lines { wake: 50, soft: 100, hard: 200, hard_lead: 10 },
        soft_lead: 20,
        last: 240,
        has_grace: 1,
        ..SupplyLines::NEVER
    };

    /// To a job that looks at each of these levels, with no new lines in between.
    fn responses<const N: usize>(job: Position, levels: [i64; N]) -> [Response; N] {
        let mut node = NODE;
        levels.map(|level| node.respond(level, 0, job))
    }

    #[test]
    fn a_job_that_is_over_is_alerted_ahead_of_the_reserve_and_stopped_at_it() {
        assert_eq!(responses(Position::SPENT, [80, 81, 100, 101]), [Run, Alert, Alert, Stop]);
    }

    #[test]
    fn an_honest_job_is_alerted_ahead_of_the_floor_and_stopped_at_it() {
        assert_eq!(responses(Position::CLEAR, [190, 191, 200, 201]), [Run, Alert, Alert, Stop]);
    }

    #[test]
    fn a_job_that_finds_a_line_crossed_gets_one_grace() {
        assert_eq!(responses(Position::SPENT, [150, 160, 161]), [Alert, Alert, Stop]);
        assert_eq!(responses(Position::CLEAR, [220, 225, 226]), [Alert, Alert, Stop]);
    }

    #[test]
    fn there_is_no_grace_past_the_last_line_nor_for_a_huge_call() {
        assert_eq!(responses(Position::CLEAR, [239, 241]), [Alert, Stop]);
        assert_eq!(responses(Position::CLEAR, [241]), [Stop]);
        let mut node = NODE;
        assert_eq!(node.respond(0, 201, Position::CLEAR), Stop);
    }

    #[test]
    fn a_huge_call_is_checked_along_with_those_that_the_level_does_not_show() {
        let node = SupplyLines { under_way: 7, level_less_reserved: 10 - 500, ..NODE };
        assert_eq!(node.with_reservations(10, 30, 530), 37, "it is the first");
        assert_eq!(node.with_reservations(10, 30, 560), 67, "another came in the same instant");
        assert_eq!(node.with_reservations(40, 30, 560), 37, "and has since been counted");
    }

    #[test]
    fn a_limit_has_a_lead_but_no_grace_whatever_the_node_has() {
        let limit = Lines { hard: 30, hard_lead: 5, ..Lines::NEVER };
        let positions = [25, 26, 30, 31].map(|used| Position::of(used, &limit));
        assert_eq!(positions.map(|job| responses(job, [0])[0]), [Run, Alert, Alert, Stop]);
        assert_eq!(positions.map(Position::response_alone), [Run, Alert, Alert, Stop]);
    }
}
