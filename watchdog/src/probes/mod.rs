//! Loads the eBPF programs, and hands out their maps.

mod attach;
mod btf;
mod capabilities;
mod counters;
mod events;
mod files;
mod layout;
mod major_faults;
mod map_sizes;
mod object;
mod overrides;
pub mod pins;
mod stops;
mod syscall;

use std::fs;

use anyhow::{Context, Result};
use aya::maps::Array;
use aya::{Btf, Ebpf, EbpfLoader, Endianness};
use rustix::mm::{Advice, madvise};
use tracing::{debug, warn};
use watchdog_ebpf::KernelLayout;

use crate::model::{Capability, Missing, lacks};
use attach::{Attacher, Link};
use capabilities::Feature;
pub use counters::Counters;
pub use events::{Events, News};
pub use files::MadeFiles;
use major_faults::FaultCounters;
use object::{OBJECT, take_map};
use pins::PinnedProbes;
pub use stops::{Alerts, Calls, PauseMaps, Reservations, Stops};

/// Enough for some 200 messages. A ring is mapped twice, and so counts twice as resident.
const LOG_RING_BYTES: u32 = 32 << 10;

/// What is known of the running kernel. Finding it out changes nothing.
pub struct Kernel {
    btf: Btf,
    layout: KernelLayout,
    features: Vec<Feature>,
    unsupported: layout::Unsupported,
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
        let types = btf::Types::new(&raw).with_context(|| format!("cannot read {}", btf::PATH))?;
        let (layout, features, unsupported) = layout::find(&types)?;
        let for_the_loader = types.without_new_kinds();
        let btf = Btf::parse(for_the_loader.as_ref().unwrap_or(&raw), Endianness::default())?;
        Ok(Self { btf, layout, features, unsupported })
    }
}

/// Unless it has been pinned, the brakes go when this is dropped or the daemon dies.
pub struct Attachment {
    programs: Ebpf,
    links: Vec<Link>,
    is_pinned: bool,
    fault_counters: FaultCounters,
    gate_is_live: bool,
    /// If the gate is there, and not at the permission check, reads pass no hook.
    pub holds_system_calls: bool,
    pub missing: Vec<Missing>,
}

/// Where the probes note whom they have stopped, and who made which file.
#[derive(PartialEq, Eq)]
pub enum Notes {
    /// For `release` and the next daemon to find.
    Pinned,
    Private,
}

impl Attachment {
    pub fn gate_is_live(&self) -> bool {
        self.gate_is_live
    }

    /// The probes then go on with their last lines, whatever becomes of this process.
    pub fn pin(&mut self, counters: &Counters) -> Result<()> {
        if std::mem::replace(&mut self.is_pinned, true) {
            return Ok(());
        }
        let pinned = PinnedProbes::create(counters.lines_map())?;
        let links = std::mem::take(&mut self.links).into_iter().enumerate();
        let links = links.map(|(index, link)| link.pin(&pinned.place_for(index)));
        self.links = links.collect::<Result<_>>().context("pinning the probes")?;
        Ok(())
    }

    pub fn follow_the_cpus(&mut self) {
        if !lacks(&self.missing, Capability::MajorFaults)
            && let Err(error) = self.fault_counters.follow_the_cpus(&mut self.programs)
        {
            debug!("{error:#}");
        }
    }
}

pub struct Probes {
    pub attachment: Attachment,
    pub counters: Counters,
    pub events: Events,
    pub pause_maps: PauseMaps,
    pub made_files: MadeFiles,
}

impl Probes {
    pub fn load(kernel: Kernel, notes: Notes, wants_gate: bool) -> Result<Self> {
        debug!("creating the maps");
        let layout = layout::with_the_helpers(kernel.layout);
        let mut loader = EbpfLoader::new();
        loader.btf(None).override_global("LAYOUT", &layout, true);
        loader.map_max_entries("AYA_LOGS", LOG_RING_BYTES);
        map_sizes::set(&mut loader)?;
        if notes == Notes::Pinned {
            pins::make_room()?;
            map_sizes::forget_a_record_that_is_too_small()?;
            for (map, pin) in pins::FILE_RECORD.into_iter().chain([pins::STOPS]) {
                loader.map_pin_path(map, pins::path_of(pin));
            }
        }
        let mut ebpf = loader.load(OBJECT).context("loading the eBPF maps")?;
        let mut fault_counters = FaultCounters::default();
        let mut attacher = Attacher {
            overrides: None,
            ebpf: &mut ebpf,
            fault_counters: &mut fault_counters,
            btf: &kernel.btf,
            features: kernel.features,
            unsupported: kernel.unsupported,
        };
        let (links, missing) = attacher.attach_what_there_is(wants_gate);
        let holds_system_calls = attacher.features.contains(&Feature::GateAtSystemCalls);
        drop_the_objects_pages();
        take_map::<Array<_, u64>>(&mut ebpf, ".data.gate")?.set(
            0,
            u64::from(holds_system_calls),
            0,
        )?;
        missing.iter().for_each(|missing| warn!("{} {}", missing.what, missing.fix));
        let gate_is_live = wants_gate && !lacks(&missing, Capability::GateForFiles);
        Ok(Self {
            counters: Counters::take(&mut ebpf)?,
            events: Events::take(&mut ebpf)?,
            pause_maps: PauseMaps {
                alerts: Alerts(take_map(&mut ebpf, "ALERTS")?),
                stops: Stops(take_map(&mut ebpf, "STOPS")?),
                calls: Calls(take_map(&mut ebpf, "CALLS")?),
                reservations: Reservations(take_map(&mut ebpf, "RESERVATIONS")?),
            },
            made_files: MadeFiles([
                take_map(&mut ebpf, "LARGE_FILES")?,
                take_map(&mut ebpf, "FILES")?,
            ]),
            attachment: Attachment {
                programs: ebpf,
                links,
                is_pinned: false,
                fault_counters,
                gate_is_live,
                holds_system_calls,
                missing,
            },
        })
    }
}

/// The daemon locks whatever is resident, and the object is not read again.
fn drop_the_objects_pages() {
    let page_size = procfs::page_size() as usize;
    let from_a_page_start = &OBJECT[OBJECT.as_ptr().align_offset(page_size)..];
    let pages = &from_a_page_start[..from_a_page_start.len() / page_size * page_size];
    let start = pages.as_ptr().cast_mut().cast();
    // SAFETY: the pages are read-only, so they would come back from the binary unchanged.
    if let Err(error) = unsafe { madvise(start, pages.len(), Advice::LinuxDontNeed) } {
        debug!("the eBPF object stays resident: {error}");
    }
}
