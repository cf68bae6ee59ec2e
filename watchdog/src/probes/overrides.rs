//! Attaches a program as `fmod_ret`, a kind that aya cannot load.
//!
//! The kernel lets such a program replace the result of any `security_` function, and with error
//! injection that of a system call. Unlike an LSM program, it runs whether or not `bpf` is in the
//! `lsm=` boot option.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::Map;
use aya_obj::Object;
use aya_obj::btf::{Btf, BtfKind};
use aya_obj::generated::{bpf_attach_type, bpf_cmd, bpf_insn, bpf_prog_type};

use super::syscall;

/// The programs' code, bound to the maps that aya has made.
pub struct Overrides(Object);

impl Overrides {
    pub fn new(object: &[u8], loaded: &Ebpf) -> Result<Self> {
        let mut object = Object::parse(object)?;
        let maps = std::mem::take(&mut object.maps);
        // A map that is left out here is silently replaced by another of its section.
        let mut descriptors = Vec::new();
        for (name, definition) in &maps {
            let found = loaded.map(name).and_then(descriptor);
            let found =
                found.with_context(|| format!("the map {name} cannot be given to the gate"))?;
            descriptors.push((name.as_str(), found, definition));
        }
        let code_sections = object.functions.keys().map(|(section, _)| *section).collect();
        object.relocate_maps(descriptors.into_iter(), &code_sections)?;
        object.relocate_calls(&code_sections)?;
        Ok(Self(object))
    }

    /// The program runs while the link is open.
    pub fn attach(&self, btf: &Btf, program: &str, at: &str) -> Result<OwnedFd> {
        let key = self.0.programs.get(program).context("the program is missing")?.function_key();
        let code = &self.0.functions.get(&key).context("the program has no code")?.instructions;
        Ok(link(program, code, btf.id_by_type_name_kind(at, BtfKind::Func)?)?)
    }
}

fn descriptor(map: &Map) -> Option<RawFd> {
    match map {
        Map::Array(data)
        | Map::HashMap(data)
        | Map::LruHashMap(data)
        | Map::PerCpuArray(data)
        | Map::RingBuf(data) => Some(data.fd().as_fd().as_raw_fd()),
        _ => None,
    }
}

fn link(name: &str, code: &[bpf_insn], target: u32) -> io::Result<OwnedFd> {
    let program = syscall::open(bpf_cmd::BPF_PROG_LOAD, |request| {
        // SAFETY: every member of the union is plain integers, and all start out zero.
        let load = unsafe { &mut request.__bindgen_anon_3 };
        load.prog_type = bpf_prog_type::BPF_PROG_TYPE_TRACING as u32;
        load.expected_attach_type = bpf_attach_type::BPF_MODIFY_RETURN as u32;
        load.attach_btf_id = target;
        load.insns = code.as_ptr() as u64;
        load.insn_cnt = code.len() as u32;
        load.license = c"Dual MIT/GPL".as_ptr() as u64;
        // The last byte has to stay a NUL.
        let room = load.prog_name.len() - 1;
        for (into, byte) in load.prog_name.iter_mut().zip(name.bytes().take(room)) {
            *into = byte as _;
        }
    })?;
    syscall::open(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, |request| {
        request.raw_tracepoint.prog_fd = program.as_raw_fd() as u32;
    })
}
