//! The cgroups of one job. The probes count each by itself, and the job's counts are their sum.

use std::ops::Add;

use watchdog_ebpf::{Counts, JobLines};

use crate::model::{Cgroup, CgroupId};

pub struct Member {
    pub cgroup: Cgroup,
    /// As last read.
    pub counts: Counts,
    /// False if the probes do not follow it.
    pub is_counted: bool,
    /// As they stand in the kernel.
    pub lines: Option<JobLines>,
    pub were_lines_refused: bool,
}

impl Member {
    pub fn new(cgroup: Cgroup) -> Self {
        Self {
            cgroup,
            counts: Counts::ZERO,
            is_counted: false,
            lines: None,
            were_lines_refused: false,
        }
    }
}

#[derive(Default)]
pub struct Cgroups {
    pub members: Vec<Member>,
    /// What former members had counted, so that the sum never falls.
    of_former_members: Counts,
}

impl Cgroups {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn ids(&self) -> impl Iterator<Item = CgroupId> {
        self.members.iter().map(|member| member.cgroup.id)
    }

    pub fn list(&self) -> Vec<Cgroup> {
        self.members.iter().map(|member| member.cgroup.clone()).collect()
    }

    pub fn are_all_counted(&self) -> bool {
        self.members.iter().all(|member| member.is_counted)
    }

    pub fn add(&mut self, member: Member) {
        // Nearly every job has one cgroup, and a vector would make room for four.
        self.members.reserve_exact(1);
        self.members.push(member);
    }

    pub fn remove(&mut self, id: CgroupId) -> Option<Member> {
        let index = self.members.iter().position(|member| member.cgroup.id == id)?;
        let member = self.members.remove(index);
        self.of_former_members = self.of_former_members.zip_with(member.counts, u64::add);
        Some(member)
    }

    pub fn counts(&self) -> Counts {
        let add = |sum: Counts, member: &Member| sum.zip_with(member.counts, u64::add);
        self.members.iter().fold(self.of_former_members, add)
    }

    /// Takes one reading for each member.
    pub fn take_counts(&mut self, readings: &mut impl Iterator<Item = Option<Counts>>) {
        for member in &mut self.members {
            let reading = readings.next().flatten();
            member.is_counted = reading.is_some();
            if !member.is_counted {
                // The probes drop a cgroup's lines along with its counts.
                member.lines = None;
            }
            member.counts = reading.unwrap_or(member.counts);
        }
    }

    /// For when the probes drop the job, or take it up again from nothing.
    pub fn forget_counts(&mut self) {
        self.of_former_members = Counts::ZERO;
        for member in &mut self.members {
            (member.counts, member.lines) = (Counts::ZERO, None);
        }
    }
}
