//! Jobs by the thousand. The stage would spend too much time on watching each.

use std::collections::VecDeque;
use std::fs;
use std::process::{Child, Command};

use anyhow::{Context, Result};

use crate::machine::EXECUTE;
use crate::stage::PARENT;

/// Given a job's name, starts its process, and says where its cgroup and scratch directory go.
type Starter = dyn Fn(&str) -> Result<(Child, String, String)>;

/// It only sleeps.
pub fn start_plain(job: &str) -> Result<(Child, String, String)> {
    let sleeper = Command::new("sleep").arg("infinity").spawn()?;
    Ok((sleeper, format!("{PARENT}/{job}"), format!("{EXECUTE}/{job}")))
}

struct Member {
    name: String,
    process: Child,
    cgroup: String,
    scratch: String,
}

pub struct Crowd {
    members: VecDeque<Member>,
    started: usize,
    starter: Box<Starter>,
}

impl Crowd {
    pub fn of(
        size: usize,
        starter: impl Fn(&str) -> Result<(Child, String, String)> + 'static,
    ) -> Result<Self> {
        let mut crowd = Self { members: VecDeque::new(), started: 0, starter: Box::new(starter) };
        (0..size).try_for_each(|_| crowd.start_one()).map(|()| crowd)
    }

    pub fn start_one(&mut self) -> Result<()> {
        let name = self.started.to_string();
        self.started += 1;
        let (process, cgroup, scratch) = (self.starter)(&name)?;
        fs::create_dir(&scratch)?;
        fs::create_dir(&cgroup)?;
        fs::write(format!("{cgroup}/cgroup.procs"), process.id().to_string())?;
        self.members.push_back(Member { name, process, cgroup, scratch });
        Ok(())
    }

    /// Returns its name.
    pub fn end_oldest(&mut self) -> Result<String> {
        let mut member = self.members.pop_front().context("no job is left")?;
        member.process.kill()?;
        member.process.wait()?;
        fs::remove_dir(member.cgroup)?;
        fs::remove_dir_all(member.scratch)?;
        Ok(member.name)
    }
}

impl Drop for Crowd {
    fn drop(&mut self) {
        while self.end_oldest().is_ok() {}
    }
}
