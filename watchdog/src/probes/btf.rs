//! Finds in the running kernel's BTF and symbol table what the probes need to know of it.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader};

use anyhow::{Context, Result, bail};
use btfparse::{Integer32Value, Offset, Readable, TypeInformation, TypeVariant};
use watchdog_ebpf::KernelLayout;

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

struct Blob<'a>(&'a [u8]);

impl Readable for Blob<'_> {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> btfparse::Result<()> {
        let source = self.0.get(offset as usize..).and_then(|rest| rest.get(..buffer.len()));
        let cut_short = || btfparse::Error::new(btfparse::ErrorKind::EOF, "the BTF is cut short");
        buffer.copy_from_slice(source.ok_or_else(cut_short)?);
        Ok(())
    }
}

struct Types(TypeInformation);

impl Types {
    /// Takes `structure.field.field`. A function may share a structure's name, hence the search.
    fn offset(&self, path: &str) -> Result<u64> {
        let (structure, fields) = path.split_once('.').context("a path without a field")?;
        let named = self.0.get().iter().filter(|(_, variant)| {
            matches!(variant, TypeVariant::Struct(it) if it.name().as_deref() == Some(structure))
        });
        for id in self.0.id_of(structure).into_iter().chain(named.map(|(id, _)| *id)) {
            if let Ok((_, Offset::ByteOffset(offset))) = self.0.offset_of(id, fields) {
                return Ok(offset.into());
            }
        }
        bail!("this kernel is not supported: its BTF has no {path}")
    }

    fn constant(&self, enumeration: &str, name: &str) -> Result<u64> {
        let value = match self.0.id_of(enumeration).and_then(|id| self.0.from_id(id)) {
            Some(TypeVariant::Enum(values)) => {
                values.named_value_list().iter().find(|it| it.name == name).map(|it| it.value)
            }
            _ => None,
        };
        match value {
            Some(Integer32Value::Signed(value)) => Ok(value.try_into()?),
            Some(Integer32Value::Unsigned(value)) => Ok(value.into()),
            None => bail!("this kernel is not supported: its BTF has no {name}"),
        }
    }

    fn parameters(&self, function: &str) -> Option<usize> {
        let TypeVariant::Func(function) = self.0.from_id(self.0.id_of(function)?)? else {
            return None;
        };
        match self.0.from_id(*function.prototype_tid())? {
            TypeVariant::FuncProto(prototype) => Some(prototype.parameter_list().len()),
            _ => None,
        }
    }
}

pub fn layout(btf: &[u8]) -> Result<KernelLayout> {
    let types = TypeInformation::new(&Blob(btf));
    let types = Types(types.map_err(|error| anyhow::anyhow!("cannot read {PATH}: {error:?}"))?);
    let at = |path| types.offset(path);
    let [zone_counters, node_counters] = addresses(["vm_zone_stat", "vm_node_stat"])?;
    let node_counter =
        |name| anyhow::Ok(node_counters + 8 * types.constant("node_stat_item", name)?);
    let page_flag = |name| anyhow::Ok(1 << types.constant("pageflags", name)?);
    let ancestor_ids = at("cgroup.ancestor_ids").ok();
    let faults_on_folios = types.parameters("do_page_mkwrite") == Some(2);
    Ok(KernelLayout {
        page_size: procfs::page_size(),
        task_flags: at("task_struct.flags")?,
        task_cgroups: at("task_struct.cgroups")?,
        task_group_leader: at("task_struct.group_leader")?,
        task_start_boottime: at("task_struct.start_boottime")?,
        css_set_default_cgroup: at("css_set.dfl_cgrp")?,
        cgroup_level: at("cgroup.level")?,
        cgroup_node: at("cgroup.kn")?,
        cgroup_ancestors: ancestor_ids.map_or_else(|| at("cgroup.ancestors"), Ok)?,
        ancestors_are_ids: ancestor_ids.is_some().into(),
        cgroup_parent: at("cgroup.self.parent")?,
        cgroup_memory_state: at("cgroup.subsys")?
            + 8 * types.constant("cgroup_subsys_id", "memory_cgrp_id")?,
        node_id: at("kernfs_node.id")?,
        node_name: at("kernfs_node.name")?,
        memcg_cgroup: at("mem_cgroup.css.cgroup")?,
        memcg_memory_counter: at("mem_cgroup.memory")?,
        kiocb_file: at("kiocb.ki_filp")?,
        kiocb_position: at("kiocb.ki_pos")?,
        iterator_count: at("iov_iter.count")?,
        file_inode: at("file.f_inode")?,
        file_flags: at("file.f_flags")?,
        inode_superblock: at("inode.i_sb")?,
        inode_size: at("inode.i_size")?,
        inode_blocks: at("inode.i_blocks")?,
        inode_cached_pages: at("inode.i_data.nrpages")?,
        superblock_device: at("super_block.s_dev")?,
        superblock_magic: at("super_block.s_magic")?,
        fault_area: at("vm_fault.vma")?,
        area_file: at("vm_area_struct.vm_file")?,
        folio_order: if faults_on_folios { at("folio._flags_1")? } else { 0 },
        folio_is_large: page_flag("PG_head")?,
        folio_is_dirty: page_flag("PG_dirty")?,
        uring_uses_kernel_threads: types.0.id_of("create_io_thread").is_none().into(),
        free_pages: zone_counters + 8 * types.constant("zone_stat_item", "NR_FREE_PAGES")?,
        file_pages: [node_counter("NR_ACTIVE_FILE")?, node_counter("NR_INACTIVE_FILE")?],
        reclaimable_slab_pages: node_counter("NR_SLAB_RECLAIMABLE_B")?,
        held_pages: [
            node_counter("NR_ACTIVE_ANON")?,
            node_counter("NR_INACTIVE_ANON")?,
            node_counter("NR_UNEVICTABLE")?,
            node_counter("NR_SLAB_UNRECLAIMABLE_B")?,
        ],
    })
}

fn addresses<const N: usize>(symbols: [&str; N]) -> Result<[u64; N]> {
    let table = fs::File::open("/proc/kallsyms").context("reading /proc/kallsyms")?;
    let mut found = HashMap::new();
    for line in BufReader::new(table).lines() {
        let line = line?;
        if let Some((address, _)) = line.split_once(' ')
            && let Some(symbol) = symbols.iter().find(|it| line.rsplit(' ').next() == Some(**it))
        {
            found.insert(*symbol, u64::from_str_radix(address, 16)?);
        }
    }
    let addresses = symbols.map(|symbol| found.get(symbol).copied().unwrap_or(0));
    if addresses.contains(&0) {
        bail!(
            "/proc/kallsyms hides the kernel's page counters: set kernel.kptr_restrict to 0 or 1, \
             on a kernel built with CONFIG_KALLSYMS_ALL"
        );
    }
    Ok(addresses)
}
