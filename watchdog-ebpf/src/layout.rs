//! Where the running kernel keeps what the probes read. The daemon fills it in from BTF.

/// Byte offsets of struct fields, unless said otherwise.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct KernelLayout {
    pub page_size: u64,

    pub task_flags: u64,
    pub task_status: u64,
    pub task_minor_faults: u64,
    pub task_cgroups: u64,
    pub task_files: u64,
    pub task_signal: u64,
    pub signal_limits: u64,
    pub signal_oom_memory: u64,
    pub task_group_leader: u64,
    pub task_start_boottime: u64,
    pub css_set_default_cgroup: u64,
    pub cgroup_level: u64,
    pub cgroup_node: u64,
    pub cgroup_ancestors: u64,
    /// 1 where the ancestors are ids, 0 where they are pointers to cgroups.
    pub ancestors_are_ids: u64,
    /// 1 where a program can ask for the ids of its task's ancestors.
    pub shows_ancestors: u64,
    pub cgroup_parent: u64,
    pub cgroup_memory_state: u64,
    pub node_id: u64,
    pub node_name: u64,
    pub memcg_cgroup: u64,
    pub memcg_memory_counter: u64,

    /// 1 where a program can read the registers of its thread's system call.
    pub shows_registers: u64,
    pub files_table: u64,
    pub table_files: u64,
    pub table_size: u64,
    pub kiocb_file: u64,
    pub kiocb_position: u64,
    pub kiocb_flags: u64,
    pub iterator_count: u64,
    pub file_inode: u64,
    pub file_flags: u64,
    pub file_mode: u64,
    pub file_position: u64,
    pub inode_number: u64,
    pub inode_generation: u64,
    pub inode_mode: u64,
    pub inode_superblock: u64,
    pub inode_size: u64,
    pub inode_blocks: u64,
    pub inode_cached_pages: u64,
    /// From the start of an overlay's inode.
    pub overlay_upper_dentry: u64,
    pub dentry_inode: u64,
    pub dentry_name_length: u64,
    pub superblock_device: u64,
    pub superblock_magic: u64,
    pub superblock_info: u64,
    pub tmpfs_max_blocks: u64,
    pub fault_area: u64,
    pub area_file: u64,
    /// 0 where a write fault deals in single pages.
    pub folio_order: u64,
    /// Masks for a folio's flags.
    pub folio_is_large: u64,
    pub folio_is_dirty: u64,
    /// 1 where io_uring's workers are kernel threads, outside the job's cgroup.
    pub uring_uses_kernel_threads: u64,

    /// Addresses of the node's page counters.
    pub free_pages: u64,
    pub file_pages: [u64; 2],
    pub reclaimable_slab_pages: u64,
    pub held_pages: [u64; 4],
}

impl KernelLayout {
    // SAFETY: every field is an integer, for which zero is valid.
    pub const UNKNOWN: Self = unsafe { core::mem::zeroed() };
}
