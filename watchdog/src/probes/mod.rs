//! Loads the eBPF programs, and hands out their maps.

mod btf;
mod counters;
mod events;
mod gate;
mod layout;
mod stops;

use std::fs;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use aya::maps::{Map, MapError};
use aya::programs::Program;
use aya::programs::perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent};
use aya::{Btf, Ebpf, EbpfLoader, Endianness};
use tracing::{debug, warn};
use watchdog_ebpf::KernelLayout;

pub use counters::{Counters, unbraked};
pub use events::Events;
pub use stops::{Calls, Stops};

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/probes.o"));

/// Each program, and the kernel function or tracepoint that it runs at.
const HOOKS: [(&str, &str); 11] = [
    ("enrol", "cgroup_mkdir"),
    ("dismiss", "cgroup_rmdir"),
    ("tick", "update_process_times"),
    ("thread_ends", "sched_process_exit"),
    ("charge", "page_counter_try_charge"),
    ("write", "generic_write_checks"),
    ("write_fault", "do_page_mkwrite"),
    ("create", "security_inode_init_security"),
    ("uring_write", "io_write"),
    ("mark_fallocate", "vfs_fallocate"),
    ("end_fallocate", "vfs_fallocate"),
];
/// These serve only the gate.
const GATE_HOOKS: [(&str, &str); 3] =
    [("end_writev", "vfs_writev"), ("mark_writev", "vfs_writev"), ("mark_mmap", "vm_mmap_pgoff")];
/// Where the gate cannot read a write's size from its registers.
const WRITE_HOOKS: [(&str, &str); 2] = [("end_write", "vfs_write"), ("mark_write", "vfs_write")];

/// What is known of the running kernel. Finding it out changes nothing.
pub struct Kernel {
    btf: Btf,
    layout: KernelLayout,
}

impl Kernel {
    pub fn inspect() -> Result<Self> {
        debug!("reading the kernel's BTF");
        let raw = fs::read(btf::PATH).with_context(|| {
            format!(
                "this kernel has no BTF: boot one built with CONFIG_DEBUG_INFO_BTF, as those of \
                 Debian 11, Ubuntu 22.04 and EL9 onward are ({})",
                btf::PATH
            )
        })?;
        Ok(Self { layout: layout::find(&raw)?, btf: Btf::parse(&raw, Endianness::default())? })
    }
}

/// No link is pinned, so the brakes go when this is dropped or the daemon dies.
pub struct Attachment {
    _programs: Ebpf,
    gate: Vec<OwnedFd>,
    pub gate_error: Option<String>,
}

/// Where the probes note whom they have stopped.
#[derive(PartialEq, Eq)]
pub enum Notes {
    /// For `release` to find.
    Pinned,
    Private,
}

impl Attachment {
    pub fn gate_is_live(&self) -> bool {
        !self.gate.is_empty()
    }
}

pub struct Probes {
    pub attachment: Attachment,
    pub counters: Counters,
    pub events: Events,
    pub stops: Stops,
    pub calls: Calls,
}

impl Probes {
    pub fn load(kernel: Kernel, notes: Notes, wants_gate: bool) -> Result<Self> {
        debug!("creating the maps");
        let mut loader = EbpfLoader::new();
        loader.btf(None).override_global("LAYOUT", &kernel.layout, true);
        if notes == Notes::Pinned {
            loader.map_pin_path("STOPS", stops::prepare_pin()?);
        }
        let mut ebpf = loader.load(OBJECT).context("loading the eBPF maps")?;
        let write_hooks = WRITE_HOOKS.into_iter().filter(|_| kernel.layout.shows_registers == 0);
        let gate_hooks = GATE_HOOKS.into_iter().chain(write_hooks).filter(|_| wants_gate);
        for (name, hook) in HOOKS.into_iter().chain(gate_hooks) {
            debug!("attaching to {hook}");
            attach(&mut ebpf, name, hook, &kernel.btf)
                .with_context(|| format!("this kernel does not take the probe on {hook}"))?;
        }
        count_major_faults(&mut ebpf)?;
        let gate =
            if wants_gate { gate::attach(OBJECT, &ebpf, &kernel.btf) } else { Ok(Vec::new()) };
        let gate_error = gate.as_ref().err().map(|error| format!("{error:#}"));
        if let Some(error) = &gate_error {
            warn!("one huge call will be stopped only at its end, as there is no gate: {error}");
        }
        Ok(Self {
            counters: Counters::take(&mut ebpf)?,
            events: Events::take(&mut ebpf)?,
            stops: Stops(take_map(&mut ebpf, "STOPS")?),
            calls: Calls(take_map(&mut ebpf, "CALLS")?),
            attachment: Attachment { _programs: ebpf, gate: gate.unwrap_or_default(), gate_error },
        })
    }
}

fn attach(ebpf: &mut Ebpf, name: &str, hook: &str, btf: &Btf) -> Result<()> {
    match ebpf.program_mut(name) {
        Some(Program::FEntry(program)) => {
            program.load(hook, btf)?;
            program.attach()?;
        }
        Some(Program::FExit(program)) => {
            program.load(hook, btf)?;
            program.attach()?;
        }
        Some(Program::BtfTracePoint(program)) => {
            program.load(hook, btf)?;
            program.attach()?;
        }
        _ => anyhow::bail!("the eBPF object has no program {name}"),
    }
    Ok(())
}

fn count_major_faults(ebpf: &mut Ebpf) -> Result<()> {
    let Some(Program::PerfEvent(program)) = ebpf.program_mut("major_faults") else {
        anyhow::bail!("the eBPF object has no program major_faults");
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

fn take_map<M: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<M> {
    let map = ebpf.take_map(name).with_context(|| format!("the eBPF object has no map {name}"))?;
    Ok(map.try_into()?)
}
