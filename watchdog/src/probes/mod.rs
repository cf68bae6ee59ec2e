//! Loads the eBPF programs, and hands out their maps.

mod attach;
mod btf;
mod capabilities;
mod counters;
mod events;
mod files;
mod layout;
mod overrides;
mod stops;

use std::fs;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use aya::maps::{Map, MapError};
use aya::{Btf, Ebpf, EbpfLoader, Endianness};
use tracing::{debug, warn};
use watchdog_ebpf::KernelLayout;

use attach::Attacher;
use capabilities::Role;
pub use counters::Counters;
pub use events::{Events, News};
pub use files::MadeFiles;
pub use stops::{Alerts, Calls, Stops};

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/probes.o"));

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
    pub alerts: Alerts,
    pub stops: Stops,
    pub calls: Calls,
    pub made_files: MadeFiles,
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
        let has_registers = kernel.layout.shows_registers != 0;
        let mut attacher =
            Attacher { object: OBJECT, ebpf: &mut ebpf, btf: &kernel.btf, has_registers };
        let mut attach_all = |role| -> Result<Vec<OwnedFd>> {
            let mut links = Vec::new();
            for capability in capabilities::ALL.iter().filter(|listed| listed.role == role) {
                links.extend(attacher.attach(capability)?);
            }
            Ok(links)
        };
        attach_all(Role::Essential)?;
        if let Err(error) = attach_all(Role::Optional) {
            warn!("{error:#}");
        }
        let gate = if wants_gate { attach_all(Role::Gate) } else { Ok(Vec::new()) };
        let gate_error = gate.as_ref().err().map(|error| format!("{error:#}"));
        if let Some(error) = &gate_error {
            warn!("there is no gate: {error}");
        }
        Ok(Self {
            counters: Counters::take(&mut ebpf)?,
            events: Events::take(&mut ebpf)?,
            alerts: Alerts(take_map(&mut ebpf, "ALERTS")?),
            stops: Stops(take_map(&mut ebpf, "STOPS")?),
            calls: Calls(take_map(&mut ebpf, "CALLS")?),
            made_files: MadeFiles(take_map(&mut ebpf, "FILES")?),
            attachment: Attachment { _programs: ebpf, gate: gate.unwrap_or_default(), gate_error },
        })
    }
}

fn take_map<M: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<M> {
    let map = ebpf.take_map(name).with_context(|| format!("the eBPF object has no map {name}"))?;
    Ok(map.try_into()?)
}
