//! Attaches the hooks of one capability: those of the first candidate that the kernel takes whole.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use aya::programs::Program;
use aya::programs::links::FdLink;
use aya::{Btf, Ebpf};
use tracing::debug;

use super::capabilities::{Candidate, Capability, Hook};
use super::major_faults::{self, FaultCounters};
use super::{overrides, syscall};

/// A program runs while its link is open or pinned.
pub enum Link {
    Trace(FdLink),
    Override(OwnedFd),
}

impl Link {
    /// Returns it, still open.
    pub fn pin(self, path: &Path) -> Result<Self> {
        match self {
            Self::Trace(link) => Ok(Self::Trace(link.pin(path)?.into())),
            Self::Override(link) => syscall::pin(link.as_fd(), path).map(|()| Self::Override(link)),
        }
    }
}

pub struct Attacher<'a> {
    pub object: &'a [u8],
    pub ebpf: &'a mut Ebpf,
    pub fault_counters: &'a mut FaultCounters,
    pub btf: &'a Btf,
    pub has_registers: bool,
}

impl Attacher<'_> {
    pub fn attach(&mut self, capability: &Capability) -> Result<Vec<Link>> {
        let mut error = anyhow!("this kernel is too old for each of its hooks");
        for candidate in capability.candidates {
            if candidate.needs_registers && !self.has_registers {
                continue;
            }
            match self.attach_all(candidate) {
                Ok(links) => return Ok(links),
                Err(cause) => error = cause,
            }
            candidate.hooks.iter().for_each(|hook| self.detach(hook));
        }
        Err(error.context(format!("without {}, {}", capability.name, capability.without_it)))
    }

    fn attach_all(&mut self, candidate: &Candidate) -> Result<Vec<Link>> {
        let refusal = |at| format!("this kernel does not take the probe on {at}");
        let mut links = Vec::new();
        for hook in candidate.hooks {
            debug!("attaching {hook:?}");
            match *hook {
                Hook::Trace { program, at } => {
                    links.push(Link::Trace(self.trace(program, at).context(refusal(at))?))
                }
                Hook::Override { program, at } => {
                    let link = overrides::attach(self.object, self.ebpf, self.btf, program, at);
                    links.push(Link::Override(link.context(refusal(at))?));
                }
                Hook::MajorFaults => self.count_major_faults()?,
            }
        }
        Ok(links)
    }

    fn trace(&mut self, name: &str, at: &str) -> Result<FdLink> {
        Ok(match self.ebpf.program_mut(name) {
            Some(Program::FEntry(program)) => {
                program.load(at, self.btf)?;
                let link = program.attach()?;
                program.take_link(link)?.into()
            }
            Some(Program::FExit(program)) => {
                program.load(at, self.btf)?;
                let link = program.attach()?;
                program.take_link(link)?.into()
            }
            Some(Program::BtfTracePoint(program)) => {
                program.load(at, self.btf)?;
                let link = program.attach()?;
                program.take_link(link)?.into()
            }
            _ => bail!("the eBPF object has no program {name}"),
        })
    }

    fn count_major_faults(&mut self) -> Result<()> {
        major_faults::program(self.ebpf)?.load()?;
        self.fault_counters.follow_the_cpus(self.ebpf)
    }

    /// Unloading a program that was never loaded fails, and leaves it as wanted.
    fn detach(&mut self, hook: &Hook) {
        let name = match hook {
            Hook::Trace { program, .. } => program,
            Hook::MajorFaults => "major_faults",
            // Its link has been dropped with its candidate.
            Hook::Override { .. } => return,
        };
        let _ = match self.ebpf.program_mut(name) {
            Some(Program::FEntry(program)) => program.unload(),
            Some(Program::FExit(program)) => program.unload(),
            Some(Program::BtfTracePoint(program)) => program.unload(),
            Some(Program::PerfEvent(program)) => program.unload(),
            _ => Ok(()),
        };
    }
}
