//! Jobs that only sleep, by the thousand. The stage would spend too much time on watching each.

use std::collections::VecDeque;
use std::fs;
use std::process::{Child, Command};

use anyhow::{Context, Result};

use crate::machine::EXECUTE;
use crate::stage::PARENT;

#[derive(Default)]
pub struct Crowd {
    jobs: VecDeque<(String, Child)>,
    started: usize,
}

impl Crowd {
    pub fn of(size: usize) -> Result<Self> {
        let mut crowd = Self::default();
        (0..size).try_for_each(|_| crowd.start_one()).map(|()| crowd)
    }

    pub fn start_one(&mut self) -> Result<()> {
        let name = format!("quiet{}", self.started);
        self.started += 1;
        fs::create_dir(format!("{EXECUTE}/{name}"))?;
        fs::create_dir(format!("{PARENT}/{name}"))?;
        let sleeper = Command::new("sleep").arg("infinity").spawn()?;
        fs::write(format!("{PARENT}/{name}/cgroup.procs"), sleeper.id().to_string())?;
        self.jobs.push_back((name, sleeper));
        Ok(())
    }

    /// Returns its name.
    pub fn end_oldest(&mut self) -> Result<String> {
        let (name, mut sleeper) = self.jobs.pop_front().context("no job is left")?;
        sleeper.kill()?;
        sleeper.wait()?;
        fs::remove_dir(format!("{PARENT}/{name}"))?;
        fs::remove_dir(format!("{EXECUTE}/{name}"))?;
        Ok(name)
    }
}

impl Drop for Crowd {
    fn drop(&mut self) {
        while self.end_oldest().is_ok() {}
    }
}
