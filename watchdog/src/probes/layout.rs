//! Finds in the running kernel's BTF and symbol table what the probes need to know of it.

use std::fs;

use anyhow::{Context, Result};
use aya::programs::ProgramType;
use aya::sys::{BpfHelper, is_helper_supported};
use watchdog_ebpf::KernelLayout;

use super::btf::{self, Types};
use super::capabilities::Feature;

pub fn find(raw: &[u8]) -> Result<(KernelLayout, Vec<Feature>)> {
    let types = Types::new(raw).with_context(|| format!("cannot read {}", btf::PATH))?;
    let at = |path| types.offset(path);
    let [zone_counters, node_counters] = addresses(["vm_zone_stat", "vm_node_stat"])?;
    let node_counter =
        |name| anyhow::Ok(node_counters + 8 * types.constant("node_stat_item", name)?);
    let page_flag = |name| anyhow::Ok(1 << types.constant("pageflags", name)?);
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
        task_flags: at("task_struct.flags")?,
        task_status: at("task_struct.thread_info.status")?,
        task_minor_faults: at("task_struct.min_flt")?,
        task_cgroups: at("task_struct.cgroups")?,
        task_files: at("task_struct.files")?,
        task_signal: at("task_struct.signal")?,
        signal_limits: at("signal_struct.rlim")?,
        task_group_leader: at("task_struct.group_leader")?,
        task_start_boottime: at("task_struct.start_boottime")?,
        css_set_default_cgroup: at("css_set.dfl_cgrp")?,
        cgroup_level: at("cgroup.level")?,
        cgroup_node: at("cgroup.kn")?,
        cgroup_ancestors: ancestor_ids.map_or_else(|| at("cgroup.ancestors"), Ok)?,
        ancestors_are_ids: ancestor_ids.is_some().into(),
        shows_ancestors: 0,
        cgroup_parent: at("cgroup.self.parent")?,
        cgroup_memory_state: at("cgroup.subsys")?
            + 8 * types.constant("cgroup_subsys_id", "memory_cgrp_id")?,
        node_id: at("kernfs_node.id")?,
        node_name: at("kernfs_node.name")?,
        memcg_cgroup: at("mem_cgroup.css.cgroup")?,
        memcg_memory_counter: at("mem_cgroup.memory")?,
        shows_registers: shows_registers.into(),
        files_table: at("files_struct.fdt")?,
        table_files: at("fdtable.fd")?,
        table_size: at("fdtable.max_fds")?,
        kiocb_file: at("kiocb.ki_filp")?,
        kiocb_position: at("kiocb.ki_pos")?,
        kiocb_flags: at("kiocb.ki_flags")?,
        iterator_count: at("iov_iter.count")?,
        file_inode: at("file.f_inode")?,
        file_flags: at("file.f_flags")?,
        file_mode: at("file.f_mode")?,
        file_position: at("file.f_pos")?,
        inode_number: at("inode.i_ino")?,
        inode_generation: at("inode.i_generation")?,
        inode_mode: at("inode.i_mode")?,
        inode_superblock: at("inode.i_sb")?,
        inode_size: at("inode.i_size")?,
        inode_blocks: at("inode.i_blocks")?,
        inode_cached_pages: at("inode.i_data.nrpages")?,
        // The overlay is a module, whose types are not here. It keeps this right after the inode.
        overlay_upper_dentry: types.size("inode")?,
        dentry_inode: at("dentry.d_inode")?,
        superblock_device: at("super_block.s_dev")?,
        superblock_magic: at("super_block.s_magic")?,
        superblock_info: at("super_block.s_fs_info")?,
        tmpfs_max_blocks: at("shmem_sb_info.max_blocks")?,
        fault_area: at("vm_fault.vma")?,
        area_file: at("vm_area_struct.vm_file")?,
        folio_order: if faults_on_folios { at("folio._flags_1")? } else { 0 },
        folio_is_large: page_flag("PG_head")?,
        folio_is_dirty: page_flag("PG_dirty")?,
        uring_uses_kernel_threads: types.parameters("create_io_thread").is_none().into(),
        free_pages: zone_counters + 8 * types.constant("zone_stat_item", "NR_FREE_PAGES")?,
        file_pages: [node_counter("NR_ACTIVE_FILE")?, node_counter("NR_INACTIVE_FILE")?],
        reclaimable_slab_pages: node_counter("NR_SLAB_RECLAIMABLE_B")?,
        held_pages: [
            node_counter("NR_ACTIVE_ANON")?,
            node_counter("NR_INACTIVE_ANON")?,
            node_counter("NR_UNEVICTABLE")?,
            node_counter("NR_SLAB_UNRECLAIMABLE_B")?,
        ],
    };
    Ok((layout, features.collect()))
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
