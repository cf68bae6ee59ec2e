//! Attaches the hooks of one capability: those of the first candidate that the kernel takes whole.

use std::os::fd::OwnedFd;

use anyhow::{Context, Result, anyhow, bail};
use aya::programs::Program;
use aya::programs::perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent};
use aya::{Btf, Ebpf};
use tracing::debug;

use super::capabilities::{Candidate, Capability, Hook};
use super::overrides;

pub struct Attacher<'a> {
    pub object: &'a [u8],
    pub ebpf: &'a mut Ebpf,
    pub btf: &'a Btf,
    pub has_registers: bool,
}

impl Attacher<'_> {
    /// Returns the links that aya does not keep itself.
    pub fn attach(&mut self, capability: &Capability) -> Result<Vec<OwnedFd>> {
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

    fn attach_all(&mut self, candidate: &Candidate) -> Result<Vec<OwnedFd>> {
        let refusal = |at| format!("this kernel does not take the probe on {at}");
        let mut links = Vec::new();
        for hook in candidate.hooks {
            debug!("attaching {hook:?}");
            match *hook {
                Hook::Trace { program, at } => self.trace(program, at).context(refusal(at))?,
                Hook::Override { program, at } => {
                    let link = overrides::attach(self.object, self.ebpf, self.btf, program, at);
                    links.push(link.context(refusal(at))?);
                }
                Hook::MajorFaults => self.count_major_faults()?,
            }
        }
        Ok(links)
    }

    fn trace(&mut self, name: &str, at: &str) -> Result<()> {
        match self.ebpf.program_mut(name) {
            Some(Program::FEntry(program)) => {
                program.load(at, self.btf)?;
                program.attach()?;
            }
            Some(Program::FExit(program)) => {
                program.load(at, self.btf)?;
                program.attach()?;
            }
            Some(Program::BtfTracePoint(program)) => {
                program.load(at, self.btf)?;
                program.attach()?;
            }
            _ => bail!("the eBPF object has no program {name}"),
        }
        Ok(())
    }

    fn count_major_faults(&mut self) -> Result<()> {
        let Some(Program::PerfEvent(program)) = self.ebpf.program_mut("major_faults") else {
            bail!("the eBPF object has no program major_faults");
        };
        let event = PerfEventConfig::Software(SoftwareEvent::PageFaultsMaj);
        program.load()?;
        for cpu in aya::util::online_cpus().map_err(|(_, error)| error)? {
            let scope = PerfEventScope::AllProcessesOneCpu { cpu };
            program
                .attach(event, scope, SamplePolicy::Period(1), false)
                .with_context(|| format!("counting page faults on CPU {cpu}"))?;
        }
        Ok(())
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
