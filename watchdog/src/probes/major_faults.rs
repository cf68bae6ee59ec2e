//! Major faults are counted by a perf event on each CPU, so one that comes online needs its own.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anyhow::{Context, Result, bail};
use aya::Ebpf;
use aya::programs::perf_event::{
    PerfEventConfig, PerfEventLinkId, PerfEventScope, SamplePolicy, SoftwareEvent,
};
use aya::programs::{PerfEvent, Program};

/// By CPU.
#[derive(Default)]
pub struct FaultCounters(BTreeMap<u32, PerfEventLinkId>);

pub fn program(ebpf: &mut Ebpf) -> Result<&mut PerfEvent> {
    match ebpf.program_mut("major_faults") {
        Some(Program::PerfEvent(program)) => Ok(program),
        _ => bail!("the eBPF object has no program major_faults"),
    }
}

impl FaultCounters {
    pub fn follow_the_cpus(&mut self, ebpf: &mut Ebpf) -> Result<()> {
        let (program, online) =
            (program(ebpf)?, aya::util::online_cpus().map_err(|(_, error)| error)?);
        // An event does not come back with its CPU.
        for (_, link) in self.0.extract_if(.., |cpu, _| !online.contains(cpu)) {
            program.detach(link)?;
        }
        for cpu in online {
            if let Entry::Vacant(vacancy) = self.0.entry(cpu) {
                let event = PerfEventConfig::Software(SoftwareEvent::PageFaultsMaj);
                let scope = PerfEventScope::AllProcessesOneCpu { cpu };
                let link = program.attach(event, scope, SamplePolicy::Period(1), false);
                vacancy.insert(link.with_context(|| format!("counting page faults on CPU {cpu}"))?);
            }
        }
        Ok(())
    }
}
