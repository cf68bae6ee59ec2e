//! Reads the probes' counts, and draws the lines that they compare them with.

use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{Array, HashMap, IterableMap, MapData};
use nix::time::ClockId;
use watchdog_ebpf::{BASE_NAME_BYTES, Counts, JobLines, NodeCounts, NodeLines};

use super::object::take_map;
use super::syscall;
use crate::guard::tuning::LINES_LAPSE_AFTER;
use crate::model::{Base, CgroupId};

/// With more jobs, it is quicker to read their whole map.
const MOST_SINGLE_LOOK_UPS: usize = 100;
const BPF_NOEXIST: u64 = 1;

pub struct Counters {
    job_counts: HashMap<MapData, u64, Counts>,
    job_lines: HashMap<MapData, u64, JobLines>,
    node_counts: Array<MapData, NodeCounts>,
    node_lines: Array<MapData, NodeLines>,
    generation: u32,
}

impl Counters {
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            job_counts: take_map(ebpf, "JOB_COUNTS")?,
            job_lines: take_map(ebpf, "JOB_LINES")?,
            node_counts: take_map(ebpf, ".data.counts")?,
            node_lines: take_map(ebpf, ".data.lines")?,
            // Were it ever an earlier daemon's too, a new stop could have the same `StopKey` as the
            // note that the takeover spends, and its process would stay stopped for good.
            generation: Duration::from(ClockId::CLOCK_MONOTONIC.now()?).as_micros() as u32,
        })
    }

    pub(super) fn lines_map(&self) -> &MapData {
        self.node_lines.map()
    }

    pub fn node(&self) -> Result<NodeCounts> {
        self.node_counts.get(&0, 0).context("reading the node's counts")
    }

    pub fn job(&self, job: CgroupId) -> Option<Counts> {
        self.job_counts.get(&job.0, 0).ok()
    }

    /// In the same order.
    pub fn jobs(&self, jobs: &[CgroupId]) -> Result<Vec<Option<Counts>>> {
        if jobs.len() <= MOST_SINGLE_LOOK_UPS {
            return Ok(jobs.iter().map(|&job| self.job(job)).collect());
        }
        let mut all = Vec::with_capacity(jobs.len());
        let map = self.job_counts.map().fd().as_fd();
        // SAFETY: aya has checked these types against the map.
        unsafe { syscall::for_each_entry(map, |job: u64, counts: Counts| all.push((job, counts))) }
            .context("reading the jobs' counts")?;
        all.sort_unstable_by_key(|(job, _)| *job);
        let place_of = |job: &CgroupId| all.binary_search_by_key(&job.0, |(job, _)| *job).ok();
        Ok(jobs.iter().map(|job| Some(all[place_of(job)?].1)).collect())
    }

    pub fn enrolled(&self) -> BTreeSet<CgroupId> {
        self.job_counts.keys().map_while(Result::ok).map(CgroupId).collect()
    }

    /// For a job that is older than the probes.
    pub fn enrol(&mut self, job: CgroupId) -> Result<()> {
        let inserted = self.job_counts.insert(job.0, Counts::default(), BPF_NOEXIST);
        if self.job(job).is_some() { Ok(()) } else { Ok(inserted?) }
    }

    pub fn dismiss(&mut self, job: CgroupId) {
        // Either entry may be gone already, which is all that is wanted.
        let _ = self.job_counts.remove(&job.0);
        let _ = self.job_lines.remove(&job.0);
    }

    pub fn draw_job(&mut self, job: CgroupId, lines: JobLines) -> Result<()> {
        self.job_lines.insert(job.0, lines, 0).context("renewing a job's budget")
    }

    /// Lines that may not brake are drawn as already lapsed: they only wake the daemon.
    pub fn draw_node(&mut self, mut lines: NodeLines, base: &Base, may_brake: bool) -> Result<()> {
        self.generation = self.generation.wrapping_add(1);
        lines.generation = self.generation;
        if may_brake {
            let now = Duration::from(ClockId::CLOCK_MONOTONIC.now()?);
            lines.valid_until = (now + LINES_LAPSE_AFTER).as_nanos() as u64;
        }
        let mut name = [0; BASE_NAME_BYTES];
        name[..base.name.len()].copy_from_slice(base.name.as_bytes());
        for (word, bytes) in lines.base_name.iter_mut().zip(name.as_chunks().0) {
            *word = u64::from_ne_bytes(*bytes);
        }
        lines.base_level = base.level();
        self.node_lines.set(0, lines, 0).context("renewing the node's budgets")
    }
}
