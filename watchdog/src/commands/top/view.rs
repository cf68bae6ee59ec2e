//! What `top` knows: the last status, the figures before it, and what the user has chosen.

use std::collections::{BTreeMap, VecDeque};

use anyhow::Result;
use ratatui::crossterm::event::KeyCode;

use super::order::SortOrder;
use crate::report::status::{JobStatus, ResourceStatus, Status};

const MOST_SAMPLES: usize = 240;
const PAGE: usize = 10;

pub type Samples = VecDeque<u64>;

/// Jobs from two access points may share an id, but not a slot.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Series(String, Option<String>, &'static str);

impl Series {
    pub fn headroom(resource: &ResourceStatus) -> Self {
        Self(resource.resource.clone(), resource.path.clone(), "headroom")
    }

    pub fn of(job: &JobStatus, resource: &'static str) -> Self {
        Self(job.job.to_string(), job.slot.as_ref().map(ToString::to_string), resource)
    }
}

pub struct View {
    pub status: Status,
    /// Why the status is not current.
    pub error: Option<String>,
    pub samples: BTreeMap<Series, Samples>,
    pub order: SortOrder,
    pub is_reversed: bool,
    pub first_row: usize,
}

impl View {
    pub fn new(status: Status) -> Self {
        let samples = BTreeMap::new();
        let mut view = Self {
            status,
            error: None,
            samples,
            order: SortOrder::Memory,
            is_reversed: false,
            first_row: 0,
        };
        view.take_samples();
        view
    }

    pub fn take(&mut self, status: Result<Status>) {
        self.error = status.as_ref().err().map(|error| format!("{error:#}"));
        if let Ok(status) = status {
            self.status = status;
            self.take_samples();
        }
    }

    fn take_samples(&mut self) {
        let Status { resources, jobs, .. } = &self.status;
        let headrooms = resources.iter().map(|it| (Series::headroom(it), Some(it.headroom)));
        let uses = jobs.iter().flat_map(|job| {
            [("memory", job.memory.used), ("disk", job.disk.used)]
                .map(|(resource, used)| (Series::of(job, resource), used))
        });
        let mut earlier = std::mem::take(&mut self.samples);
        for (series, figure) in headrooms.chain(uses) {
            let mut samples = earlier.remove(&series).unwrap_or_default();
            samples.extend(figure);
            samples.drain(..samples.len().saturating_sub(MOST_SAMPLES));
            self.samples.insert(series, samples);
        }
    }

    pub fn jobs(&self) -> Vec<&JobStatus> {
        let mut jobs: Vec<_> = self.status.jobs.iter().collect();
        jobs.sort_by(|a, b| self.order.compare(a, b));
        if self.is_reversed {
            jobs.reverse();
        }
        jobs
    }

    /// The screen keeps `first_row` within the list.
    pub fn press(&mut self, key: KeyCode) {
        self.first_row = match key {
            KeyCode::Down => self.first_row + 1,
            KeyCode::PageDown => self.first_row + PAGE,
            KeyCode::End => self.status.jobs.len(),
            KeyCode::Up => self.first_row.saturating_sub(1),
            KeyCode::PageUp => self.first_row.saturating_sub(PAGE),
            KeyCode::Home => 0,
            KeyCode::Char('r') => {
                self.is_reversed = !self.is_reversed;
                0
            }
            _ => match SortOrder::ALL.iter().find(|(_, letter, _)| key.is_char(*letter)) {
                Some((order, ..)) => {
                    (self.order, self.is_reversed) = (*order, false);
                    0
                }
                None => self.first_row,
            },
        };
    }
}
