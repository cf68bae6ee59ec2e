//! What is known of one job's memory.

use std::time::Instant;

use watchdog_ebpf::Counts;

use super::lazy_pages::{LazyPages, doubt_in};
use super::sharing;
use crate::guard::tuning::TRIFLE;
use crate::model::{Figure, MemoryReading, MemoryUse, Shareable};

#[derive(Default)]
pub struct MemoryAccount {
    /// It is partial if only some of the job's cgroups could be read.
    figure: Figure<MemoryUse>,
    shareable: Shareable,
    /// The probes' counts just before the last reading.
    charged_then: u64,
    ended_threads_then: u64,
    /// `None` if the job had just changed, as the kernel's figures can lag by a moment.
    held_on_node_then: Option<u64>,
    was_found_empty: bool,
    pub lazy_pages: LazyPages,
}

impl MemoryAccount {
    pub fn figure(&self) -> &Figure<MemoryUse> {
        &self.figure
    }

    /// The best figure for what its cgroups pay for.
    pub fn charged(&self) -> Option<u64> {
        self.figure.found().map(|&bounds| self.lazy_pages.estimate(bounds))
    }

    pub fn amount(&self) -> Option<u64> {
        let shareable = self.shareable.sum();
        let own = self.own_part().map_or(shareable, |own| own.at_least);
        Some(self.charged()?.saturating_sub(shareable) + own)
    }

    fn own_part(&self) -> Option<MemoryUse> {
        Some(sharing::own_part(self.shareable.sum(), &self.lazy_pages.last?.found?))
    }

    /// What a verdict may rest on.
    pub fn proven(&self, short_since: Option<Instant>, now: Instant) -> Option<MemoryUse> {
        let charged = self.lazy_pages.proven(*self.figure.found()?, short_since, now);
        let shareable = self.shareable.sum();
        let is_fresh = self.lazy_pages.last.is_some_and(|last| last.is_fresh(short_since, now));
        let own = match self.own_part() {
            Some(own) if is_fresh => own,
            _ if !self.has_locked_files() && !self.maps_shared_memory() => return Some(charged),
            own => MemoryUse { at_least: 0, at_most: own.map_or(shareable, |own| own.at_most) },
        };
        Some(MemoryUse {
            at_least: charged.at_least.saturating_sub(shareable) + own.at_least,
            at_most: charged.at_most.saturating_sub(shareable) + own.at_most,
        })
    }

    /// Whether it pays for any, or was last seen to lock some for which others pay.
    pub fn has_locked_files(&self) -> bool {
        self.shareable.locked_files > TRIFLE.0
            || self.own_part().is_some_and(|own| own.at_most > self.shareable.sum() + TRIFLE.0)
    }

    pub fn maps_shared_memory(&self) -> bool {
        self.shareable.mapped_shared_memory > TRIFLE.0
    }

    pub fn was_scanned_since(&self, then: Instant) -> bool {
        self.lazy_pages.last.is_some_and(|last| last.begun >= then)
    }

    /// The pages that were freed and written again. The kernel counts them as available.
    pub fn rewritten(&self) -> u64 {
        self.figure.found().map_or(0, |&bounds| self.lazy_pages.estimate(bounds) - bounds.at_least)
    }

    pub fn may_overstate_the_rewritten(&self, short_since: Instant) -> bool {
        self.figure
            .found()
            .is_some_and(|&bounds| self.lazy_pages.may_overstate(bounds, short_since))
    }

    /// How much of it may have been freed lazily, if that is more than a trifle.
    pub fn doubt(&self) -> Option<u64> {
        doubt_in(*self.figure.found()?)
    }

    pub fn start_scan(&mut self, now: Instant) {
        if let Some(&bounds) = self.figure.found() {
            self.lazy_pages.start_scan(bounds, now);
        }
    }

    pub fn charged_then(&self) -> u64 {
        self.charged_then
    }

    pub fn was_found_empty(&self) -> bool {
        self.was_found_empty
    }

    /// Whether the job may have freed memory since it was measured.
    pub fn is_in_doubt(&self, is_counted: bool, held_on_node: u64) -> bool {
        let is_calm = |then: u64| then.abs_diff(held_on_node) < TRIFLE.0;
        self.amount().is_some() && !(is_counted && self.held_on_node_then.is_some_and(is_calm))
    }

    /// Whether it has neither been charged nor lost a thread since it was measured.
    pub fn has_rested(&self, counts: &Counts) -> bool {
        self.amount().is_some()
            && (self.charged_then, self.ended_threads_then)
                == (counts.charged, counts.ended_threads)
    }

    pub fn take_reading(
        &mut self,
        reading: &MemoryReading,
        counts: &Counts,
        held_on_node: u64,
        now: Instant,
    ) {
        self.held_on_node_then = self.has_rested(counts).then_some(held_on_node);
        (self.charged_then, self.ended_threads_then) = (counts.charged, counts.ended_threads);
        self.shareable = reading.shareable;
        self.was_found_empty = !reading.is_populated;
        let (mut found, begun) = (MemoryUse::default(), now);
        for part in reading.amounts.iter().flatten() {
            found.at_least += part.at_least;
            found.at_most += part.at_most;
        }
        self.figure = if reading.amounts.iter().all(Option::is_none) {
            Figure::Unknown
        } else if reading.amounts.contains(&None) {
            Figure::Partial { found, begun }
        } else {
            Figure::Complete { found, begun }
        };
    }

    pub fn forget(&mut self) {
        self.figure = Figure::Unknown;
    }
}
