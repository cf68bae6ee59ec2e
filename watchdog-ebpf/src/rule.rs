//! The rule by which the probes let a job run, ask the daemon to slow it, or stop it themselves.
//!
//! A job can notice a stop, but not the loss of its processor time. So ahead of each line at which
//! the probes stop a job, they alert the daemon, and the signal comes only if that is late.
//!
//! The leads are shares of sizes that grow with the node, so they need no estimate of a rate, which a
//! job's first burst would defeat.

/// Thresholds on one rising value.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lines {
    pub wake: i64,
    /// A node's reserve, or the end of a job's allowance and ration.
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
    /// The job runs on until the daemon slows it.
    Alert,
    Stop,
}

/// How the node's lines apply to one job, as long as it is within its own soft line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// The floor brakes it.
    Usual,
    /// Nothing does.
    Freed,
    /// Only the last line does. Past its own soft line it gets no alert, as it has had one.
    Slowed,
}

impl Lines {
    pub const NEVER: Self = Self { wake: i64::MAX, soft: i64::MAX, hard: i64::MAX, hard_lead: 0 };
    /// For a job that brakes at the node's reserve.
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
    fn response_alone(self) -> Response {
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
    /// The soft line of a job that has no lines yet, on its own count.
    pub ration: i64,
    /// No grace moves the floor's line past this one, and no slowed job creeps past it.
    pub last: i64,
    /// 1 until the first alert after these lines were drawn.
    pub has_grace: u32,
    /// 1 until a modest call has been let past a line since then.
    pub has_grace_for_a_call: u32,
    /// What the huge calls that were under way when these lines were drawn may yet take.
    pub under_way: i64,
    /// The level at that time, less the sum of all reservations until then.
    pub level_less_reserved: i64,
}

impl SupplyLines {
    pub const NEVER: Self = Self {
        lines: Lines::NEVER,
        soft_lead: 0,
        ration: 0,
        last: i64::MAX,
        has_grace: 0,
        has_grace_for_a_call: 0,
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

    /// Where a job stands that has no lines yet, and has counted `value`.
    #[inline(always)]
    pub fn newcomer(&self, value: i64) -> Position {
        if value > self.ration { Position::SPENT } else { Position::CLEAR }
    }

    /// If not, the job runs.
    #[inline(always)]
    pub fn may_brake(&self, value: i64, job: Position) -> bool {
        must_brake(self.lines.zone_ahead(value, self.soft_lead, self.lines.hard_lead), job.ahead)
    }

    /// For a job that is about to add `extra` to the node's `level`.
    #[inline(always)]
    pub fn respond(&mut self, level: i64, extra: i64, job: Position, pace: Pace) -> Response {
        if !self.may_brake(level + extra, job) {
            return Response::Run;
        }
        match (pace, job.zone) {
            (Pace::Freed, Zone::Clear) => return job.response_alone(),
            (Pace::Slowed, Zone::Clear) if level + extra <= self.last => return Response::Run,
            (Pace::Slowed, _) => return Response::Stop,
            _ => {}
        }
        if self.has_grace != 0 {
            self.has_grace = 0;
            self.give_grace(level);
        }
        let mut stops = must_brake(self.lines.zone(level + extra), job.zone);
        if stops && self.has_grace_for_a_call != 0 && self.is_modest(level, extra) {
            self.has_grace_for_a_call = 0;
            self.give_grace(level + extra);
            stops = job.zone == Zone::Hard;
        }
        if stops { Response::Stop } else { Response::Alert }
    }

    /// To hold a call takes a signal, which a modest one is not worth.
    #[inline(always)]
    pub fn is_modest(&self, level: i64, extra: i64) -> bool {
        extra > 0 && extra <= self.soft_lead && level + extra <= self.last
    }

    /// A job can find the node past a line already, because something else took it there. The
    /// daemon then gets half of the usual lead, counted from here.
    #[inline(always)]
    fn give_grace(&mut self, level: i64) {
        let Lines { soft, hard, hard_lead, .. } = &mut self.lines;
        *soft = (*soft).max(level + (self.soft_lead >> 1));
        *hard = (*hard).max(self.last.min(level + (*hard_lead >> 1)));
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
        has_grace_for_a_call: 1,
        ..SupplyLines::NEVER
    };

    /// To a job that looks at each of these levels, with no new lines in between.
    fn responses<const N: usize>(job: Position, levels: [i64; N]) -> [Response; N] {
        at(Pace::Usual, job, levels)
    }

    fn at<const N: usize>(pace: Pace, job: Position, levels: [i64; N]) -> [Response; N] {
        let mut node = NODE;
        levels.map(|level| node.respond(level, 0, job, pace))
    }

    #[test]
    fn a_slowed_job_creeps_on_to_the_last_line_or_to_its_own() {
        assert_eq!(at(Pace::Slowed, Position::CLEAR, [191, 240, 241]), [Run, Run, Stop]);
        assert_eq!(at(Pace::Slowed, Position::SPENT, [80, 81]), [Run, Stop]);
    }

    #[test]
    fn a_freed_job_passes_every_line_of_the_node_until_its_ration_is_spent() {
        assert_eq!(at(Pace::Freed, Position::CLEAR, [201, 999]), [Run, Run]);
        assert_eq!(at(Pace::Freed, Position::SPENT, [220, 226]), [Alert, Stop]);
    }

    #[test]
    fn a_job_with_no_lines_yet_passes_the_reserve_on_a_ration() {
        let node = SupplyLines { ration: 12, ..NODE };
        assert_eq!([12, 13].map(|taken| responses(node.newcomer(taken), [150])[0]), [Run, Alert]);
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
    fn one_modest_call_passes_the_floor_with_an_alert_but_not_the_last_line() {
        let responses = |level, calls: [i64; 2]| {
            let mut node = NODE;
            let first = node.respond(level, calls[0], Position::CLEAR, Pace::Usual);
            [first, node.respond(level + calls[0], calls[1], Position::CLEAR, Pace::Usual)]
        };
        assert_eq!(responses(195, [20, 0]), [Alert, Alert], "it is counted as it starts");
        assert_eq!(responses(195, [1, 20]), [Alert, Alert], "its file was made just before");
        assert_eq!(responses(195, [20, 20]), [Alert, Stop]);
        assert_eq!([responses(195, [21, 0])[0], responses(225, [20, 0])[0]], [Stop, Stop]);
    }

    #[test]
    fn there_is_no_grace_past_the_last_line_nor_for_a_huge_call() {
        assert_eq!(responses(Position::CLEAR, [239, 241]), [Alert, Stop]);
        assert_eq!(responses(Position::CLEAR, [241]), [Stop]);
        let mut node = NODE;
        assert_eq!(node.respond(0, 201, Position::CLEAR, Pace::Usual), Stop);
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
