//! Finds in the running kernel's BTF and symbol table what the probes need to know of it.

use std::cell::RefCell;
use std::fs;

use anyhow::{Context, Result};
use aya::programs::ProgramType;
use aya::sys::{BpfHelper, is_helper_supported};
use watchdog_ebpf::KernelLayout;

use super::btf::Types;
use super::capabilities::Feature;
use crate::model::Capability::{self, *};

// The capabilities whose programs may read each group of fields.
const JOBS: &[Capability] = &Capability::ALL;
const MEMORY: &[Capability] = &[MemoryCharges];
const FILES: &[Capability] = &[Writes, MappedWrites, NewFiles, Allocations, Clones, GateForFiles];

/// The capabilities that lack something in the BTF, each with what that is.
pub type Unsupported = Vec<(Capability, String)>;

pub fn find(types: &Types) -> Result<(KernelLayout, Vec<Feature>, Unsupported)> {
    let unsupported = RefCell::new(Unsupported::new());
    let needed_by = |capabilities: &[Capability], found: Result<u64>| {
        found.unwrap_or_else(|error| {
            unsupported.borrow_mut().extend(capabilities.iter().map(|&it| (it, error.to_string())));
            0
        })
    };
    let at = |path| types.offset(path);
    let [of_jobs, of_memory, of_files, of_writes, of_mapped_writes] =
        [JOBS, MEMORY, FILES, &[Writes], &[MappedWrites]]
            .map(|group| move |path| needed_by(group, at(path)));
    let [zone_counters, node_counters] = addresses(["vm_zone_stat", "vm_node_stat"])?;
    // One that is missing gets the address 0, as one that is hidden does.
    let counter = |counters: u64, enumeration, name| {
        needed_by(&[PageCounters], types.constant(enumeration, name).map(|it| counters + 8 * it))
    };
    let node_counter = |name| counter(node_counters, "node_stat_item", name);
    let page_flag = |name| 1 << needed_by(&[MappedWrites], types.constant("pageflags", name));
    let ancestor_ids = at("cgroup.ancestor_ids").ok();
    let faults_on_folios = types.parameters("do_page_mkwrite") == Some(2);
    let has_register_helper = types.constant("bpf_func_id", "BPF_FUNC_task_pt_regs").is_ok();
    let shows_registers = cfg!(target_arch = "x86_64") && has_register_helper;
    let preempts_lazily = types.parameters("preempt_model_lazy").is_some();
    let features = [
        (Feature::Registers, shows_registers),
        (Feature::ErrorInjection, types.parameters("within_error_injection_list").is_some()),
        (Feature::LsmAndLazyPreemption, shows_registers && preempts_lazily && is_the_bpf_lsm_on()),
        (Feature::CounterAddresses, zone_counters != 0 && node_counters != 0),
        (
            Feature::NoIoUring,
            at("io_ring_ctx.flags").is_err() && types.parameters("io_uring_setup").is_none(),
        ),
    ];
    let features = features.into_iter().filter_map(|(feature, has_it)| has_it.then_some(feature));
    let layout = KernelLayout {
        page_size: procfs::page_size(),
        task_flags: of_jobs("task_struct.flags"),
        task_status: of_files("task_struct.thread_info.status"),
        task_minor_faults: of_jobs("task_struct.min_flt"),
        task_cgroups: of_jobs("task_struct.cgroups"),
        task_files: of_files("task_struct.files"),
        task_signal: of_jobs("task_struct.signal"),
        signal_oom_memory: needed_by(&[Threads], at("signal_struct.oom_mm")),
        signal_limits: of_files("signal_struct.rlim"),
        task_group_leader: of_jobs("task_struct.group_leader"),
        task_start_boottime: of_jobs("task_struct.start_boottime"),
        css_set_default_cgroup: of_jobs("css_set.dfl_cgrp"),
        cgroup_level: of_jobs("cgroup.level"),
        cgroup_node: of_jobs("cgroup.kn"),
        cgroup_ancestors: ancestor_ids.unwrap_or_else(|| of_jobs("cgroup.ancestors")),
        ancestors_are_ids: ancestor_ids.is_some().into(),
        shows_ancestors: 0,
        cgroup_parent: of_jobs("cgroup.self.parent"),
        cgroup_memory_state: of_memory("cgroup.subsys")
            + 8 * needed_by(MEMORY, types.constant("cgroup_subsys_id", "memory_cgrp_id")),
        node_id: of_jobs("kernfs_node.id"),
        node_name: of_jobs("kernfs_node.name"),
        memcg_cgroup: of_memory("mem_cgroup.css.cgroup"),
        memcg_memory_counter: of_memory("mem_cgroup.memory"),
        shows_registers: shows_registers.into(),
        files_table: of_files("files_struct.fdt"),
        table_files: of_files("fdtable.fd"),
        table_size: of_files("fdtable.max_fds"),
        kiocb_file: of_writes("kiocb.ki_filp"),
        kiocb_position: of_writes("kiocb.ki_pos"),
        kiocb_flags: of_writes("kiocb.ki_flags"),
        iterator_count: of_writes("iov_iter.count"),
        file_inode: of_files("file.f_inode"),
        file_flags: of_files("file.f_flags"),
        file_mode: of_files("file.f_mode"),
        file_position: of_files("file.f_pos"),
        inode_number: of_files("inode.i_ino"),
        inode_generation: of_files("inode.i_generation"),
        inode_mode: of_files("inode.i_mode"),
        inode_superblock: of_files("inode.i_sb"),
        inode_size: of_files("inode.i_size"),
        inode_blocks: of_files("inode.i_blocks"),
        inode_cached_pages: of_files("inode.i_data.nrpages"),
        // The overlay is a module, whose types are not here. It keeps this right after the inode.
        overlay_upper_dentry: needed_by(FILES, types.size("inode")),
        dentry_inode: of_files("dentry.d_inode"),
        dentry_name_length: needed_by(&[NewFiles], at("dentry.d_name.len")),
        superblock_device: of_files("super_block.s_dev"),
        superblock_magic: of_files("super_block.s_magic"),
        superblock_info: of_files("super_block.s_fs_info"),
        tmpfs_max_blocks: of_files("shmem_sb_info.max_blocks"),
        fault_area: of_mapped_writes("vm_fault.vma"),
        area_file: of_mapped_writes("vm_area_struct.vm_file"),
        folio_order: if faults_on_folios { of_mapped_writes("folio._flags_1") } else { 0 },
        folio_is_large: page_flag("PG_head"),
        folio_is_dirty: page_flag("PG_dirty"),
        uring_uses_kernel_threads: types.parameters("create_io_thread").is_none().into(),
        free_pages: counter(zone_counters, "zone_stat_item", "NR_FREE_PAGES"),
        file_pages: [node_counter("NR_ACTIVE_FILE"), node_counter("NR_INACTIVE_FILE")],
        reclaimable_slab_pages: node_counter("NR_SLAB_RECLAIMABLE_B"),
        held_pages: [
            node_counter("NR_ACTIVE_ANON"),
            node_counter("NR_INACTIVE_ANON"),
            node_counter("NR_UNEVICTABLE"),
            node_counter("NR_SLAB_UNRECLAIMABLE_B"),
        ],
    };
    Ok((layout, features.collect(), unsupported.take()))
}

/// If it is off, the kernel still attaches a program to it, but never runs that.
fn is_the_bpf_lsm_on() -> bool {
    fs::read_to_string("/sys/kernel/security/lsm")
        .is_ok_and(|modules| modules.trim_end().split(',').any(|module| module == "bpf"))
}

/// BTF names a helper even where only other kinds of program may call it, so this tries it out.
pub fn with_the_helpers(layout: KernelLayout) -> KernelLayout {
    let helper = BpfHelper::BPF_FUNC_get_current_ancestor_cgroup_id;
    // Every kind of tracing program has the helpers of this kind.
    let is_supported = is_helper_supported(ProgramType::PerfEvent, helper).unwrap_or(false);
    KernelLayout { shows_ancestors: is_supported.into(), ..layout }
}

/// 0 for one that is hidden. A probe's read near there fails, and it then brakes nothing.
fn addresses<const N: usize>(symbols: [&str; N]) -> Result<[u64; N]> {
    let table = fs::read_to_string("/proc/kallsyms").context("reading /proc/kallsyms")?;
    let addresses = symbols.map(|symbol| {
        let (before, _) = table.split_once(&format!(" {symbol}\n")).unwrap_or_default();
        let address = before.lines().next_back().and_then(|line| line.split(' ').next());
        address.and_then(|hex| u64::from_str_radix(hex, 16).ok()).unwrap_or(0)
    });
    Ok(addresses)
}
