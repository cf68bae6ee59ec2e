//! Jobs that only sleep, by the thousand. The stage would spend too much time on watching each.

use std::collections::VecDeque;
use std::fs;
use std::process::{Child, Command};

use anyhow::{Context, Result};

use crate::machine::EXECUTE;
use crate::stage::PARENT;

/// Given a job's name, starts its process, and says where its cgroup and scratch directory go.
pub type Starter = fn(&str) -> Result<(Child, String, String)>;

pub fn start_plain(job: &str) -> Result<(Child, String, String)> {
    let sleeper = Command::new("sleep").arg("infinity").spawn()?;
    Ok((sleeper, format!("{PARENT}/{job}"), format!("{EXECUTE}/{job}")))
}

struct Member {
    name: String,
    process: Child,
    directories: [String; 2],
}

pub struct Crowd {
    members: VecDeque<Member>,
    started: usize,
    starter: Starter,
}

impl Crowd {
    pub fn of(size: usize, starter: Starter) -> Result<Self> {
        let mut crowd = Self { members: VecDeque::new(), started: 0, starter };
        (0..size).try_for_each(|_| crowd.start_one()).map(|()| crowd)
    }

    pub fn start_one(&mut self) -> Result<()> {
        let name = self.started.to_string();
        self.started += 1;
        let (process, cgroup, scratch) = (self.starter)(&name)?;
        fs::create_dir(&scratch)?;
        fs::create_dir(&cgroup)?;
        fs::write(format!("{cgroup}/cgroup.procs"), process.id().to_string())?;
        self.members.push_back(Member { name, process, directories: [cgroup, scratch] });
        Ok(())
    }

    /// Returns its name.
    pub fn end_oldest(&mut self) -> Result<String> {
        let mut member = self.members.pop_front().context("no job is left")?;
        member.process.kill()?;
        member.process.wait()?;
        member.directories.iter().try_for_each(fs::remove_dir)?;
        Ok(member.name)
    }
}

impl Drop for Crowd {
    fn drop(&mut self) {
        while self.end_oldest().is_ok() {}
    }
}
