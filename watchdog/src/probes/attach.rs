//! Attaches the hooks of one capability: those of the first candidate that the kernel takes whole.

use std::env;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use aya::programs::Program;
use aya::programs::links::FdLink;
use aya::{Btf, Ebpf};
use aya_obj::btf::BtfKind;
use tracing::debug;

use super::capabilities::{self, Candidate, Feature, Hook, Row};
use super::layout::Unsupported;
use super::major_faults::{self, FaultCounters};
use super::object::OBJECT;
use super::overrides::Overrides;
use super::syscall;
use crate::model::Missing;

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

const FOR_A_NEWER_KERNEL: &str =
    "Upgrade condor-watchdog, or boot a tested kernel (docs/install.md).";

pub struct Attacher<'a> {
    /// `None` until the gate needs them.
    pub overrides: Option<Overrides>,
    pub ebpf: &'a mut Ebpf,
    pub fault_counters: &'a mut FaultCounters,
    pub btf: &'a Btf,
    pub features: Vec<Feature>,
    pub unsupported: Unsupported,
}

/// Whether the name of a capability or of a kernel function is in the environment's list of those
/// to do without. That shows how the daemon fares on a kernel that lacks it.
fn is_forced_off(name: &str) -> bool {
    env::var("CONDOR_WATCHDOG_WITHOUT")
        .is_ok_and(|list| list.split(',').any(|listed| listed == name))
}

impl Attacher<'_> {
    /// Returns the links of all that the kernel gives, and what it does not.
    pub fn attach_what_there_is(&mut self, wants_gate: bool) -> (Vec<Link>, Vec<Missing>) {
        let (mut links, mut missing) = (Vec::new(), Vec::new());
        for row in capabilities::ALL.iter().filter(|row| wants_gate || !row.is_for_the_gate) {
            let lacking = missing
                .iter()
                .find(|earlier: &&Missing| row.builds_on.contains(&earlier.capability));
            let unsupported = self.unsupported.iter().find(|(it, _)| *it == row.capability);
            let (attached, fix) = match (unsupported, lacking) {
                (Some((_, cause)), _) => (Err(anyhow!("{cause}")), FOR_A_NEWER_KERNEL.into()),
                (None, Some(earlier)) => {
                    (Err(anyhow!("it needs {}", earlier.capability.name())), earlier.fix.clone())
                }
                (None, None) => (self.attach(row), row.fix.into()),
            };
            match attached {
                Ok(own) => links.extend(own),
                Err(cause) => {
                    // A verifier's log follows the first line.
                    let cause =
                        format!("{cause:#}").lines().next().map(String::from).unwrap_or_default();
                    let what =
                        format!("Without {}, {}: {cause}.", row.capability.name(), row.without_it);
                    missing.push(Missing { capability: row.capability, what, fix });
                }
            }
        }
        (links, missing)
    }

    fn attach(&mut self, row: &Row) -> Result<Vec<Link>> {
        ensure!(!is_forced_off(&row.capability.name()), "it is forced off");
        let mut error = anyhow!("this kernel does not offer it");
        for candidate in row.candidates {
            if candidate.needs.is_some_and(|feature| !self.features.contains(&feature)) {
                continue;
            }
            match self.attach_all(candidate) {
                Ok(links) => {
                    self.features.extend(candidate.gives);
                    return Ok(links);
                }
                Err(cause) => error = cause,
            }
            debug!("{error:#}");
            candidate.hooks.iter().for_each(|hook| self.detach(hook));
        }
        Err(error)
    }

    fn attach_all(&mut self, candidate: &Candidate) -> Result<Vec<Link>> {
        let refusal = |at| format!("this kernel does not take the probe on {at}");
        let mut links = Vec::new();
        for hook in candidate.hooks {
            debug!("attaching {hook:?}");
            match *hook {
                Hook::Trace { at, .. } | Hook::Override { at, .. } if is_forced_off(at) => {
                    bail!(refusal(at))
                }
                Hook::Trace { program, at } => {
                    links.push(Link::Trace(self.trace(program, at).context(refusal(at))?))
                }
                Hook::Override { only_with: Some(function), .. } if !self.has(function) => {}
                Hook::Override { program, at, .. } => {
                    let link = self.attach_override(program, at);
                    links.push(Link::Override(link.context(refusal(at))?));
                }
                Hook::MajorFaults => self.count_major_faults()?,
            }
        }
        Ok(links)
    }

    fn attach_override(&mut self, program: &str, at: &str) -> Result<OwnedFd> {
        let overrides = match &mut self.overrides {
            Some(overrides) => overrides,
            none => none.insert(Overrides::new(OBJECT, self.ebpf)?),
        };
        overrides.attach(self.btf, program, at)
    }

    fn has(&self, function: &str) -> bool {
        self.btf.id_by_type_name_kind(function, BtfKind::Func).is_ok()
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
            Some(Program::Lsm(program)) => {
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
            Some(Program::Lsm(program)) => program.unload(),
            Some(Program::PerfEvent(program)) => program.unload(),
            _ => Ok(()),
        };
    }
}
