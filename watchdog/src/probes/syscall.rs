//! The commands of `bpf(2)` that aya does not offer.

use std::ffi::CString;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use aya::Pod;
use aya::maps::MapData;
use aya_obj::generated::{bpf_attr, bpf_cmd};
use nix::libc;

const ENTRIES_AT_ONCE: usize = 512;

fn request(fill: impl FnOnce(&mut bpf_attr)) -> bpf_attr {
    // SAFETY: the union is plain integers, for which zero is valid.
    let mut request: bpf_attr = unsafe { std::mem::zeroed() };
    fill(&mut request);
    request
}

/// # Safety
///
/// Every address that `command` writes to must have room for what it writes.
unsafe fn call(command: bpf_cmd, request: &mut bpf_attr) -> io::Result<libc::c_long> {
    let size = size_of::<bpf_attr>();
    // SAFETY: the kernel checks the addresses that it reads from, and the caller the others.
    match unsafe { libc::syscall(libc::SYS_bpf, command as u32, &raw mut *request, size) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}

/// For the commands that only read their request, and return a descriptor.
pub fn open(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<OwnedFd> {
    // SAFETY: such a command writes nothing. The descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(call(command, &mut request(fill))? as RawFd) })
}

pub fn pin(object: BorrowedFd, path: &Path) -> Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    let mut request = request(|request| {
        request.__bindgen_anon_4.pathname = path.as_ptr() as u64;
        request.__bindgen_anon_4.bpf_fd = object.as_raw_fd() as u32;
    });
    // SAFETY: this command writes nothing.
    unsafe { call(bpf_cmd::BPF_OBJ_PIN, &mut request) }?;
    Ok(())
}

/// The first entry of an array, whatever the type of its entries.
pub fn first_entry(array: &MapData) -> Result<Vec<u8>> {
    let mut entry = vec![0; array.info()?.value_size() as usize];
    let mut request = about_the_first_entry(array, entry.as_mut_ptr());
    // SAFETY: `entry` has the size of one.
    unsafe { call(bpf_cmd::BPF_MAP_LOOKUP_ELEM, &mut request) }?;
    Ok(entry)
}

/// `entry` should have the size that `first_entry` gives.
pub fn set_first_entry(array: &MapData, entry: &[u8]) -> io::Result<()> {
    let mut request = about_the_first_entry(array, entry.as_ptr());
    // SAFETY: this command writes nothing.
    unsafe { call(bpf_cmd::BPF_MAP_UPDATE_ELEM, &mut request) }.map(drop)
}

fn about_the_first_entry(array: &MapData, entry: *const u8) -> bpf_attr {
    static KEY: u32 = 0;
    request(|request| {
        request.__bindgen_anon_2.map_fd = array.fd().as_fd().as_raw_fd() as u32;
        request.__bindgen_anon_2.key = &raw const KEY as u64;
        request.__bindgen_anon_2.__bindgen_anon_1.value = entry as u64;
    })
}

/// Reads a whole hash map in a few calls, where aya would make two for each entry.
///
/// # Safety
///
/// `K` and `V` must have the sizes of the map's keys and values.
pub unsafe fn for_each_entry<K: Pod, V: Pod>(
    map: BorrowedFd,
    mut visit: impl FnMut(K, V),
) -> io::Result<()> {
    let mut keys = [MaybeUninit::<K>::uninit(); ENTRIES_AT_ONCE];
    let mut values = [MaybeUninit::<V>::uninit(); ENTRIES_AT_ONCE];
    // The kernel keeps its place in here.
    let (mut place, mut is_first) = (0_u64, true);
    loop {
        let mut request = request(|request| {
            // SAFETY: every member of the union is plain integers, and all start out zero.
            let batch = unsafe { &mut request.batch };
            batch.out_batch = &raw mut place as u64;
            batch.in_batch = if is_first { 0 } else { batch.out_batch };
            (batch.keys, batch.values) = (keys.as_mut_ptr() as u64, values.as_mut_ptr() as u64);
            (batch.count, batch.map_fd) = (ENTRIES_AT_ONCE as u32, map.as_raw_fd() as u32);
        });
        // SAFETY: both arrays have room for `count` entries.
        let is_last = match unsafe { call(bpf_cmd::BPF_MAP_LOOKUP_BATCH, &mut request) } {
            Ok(_) => false,
            Err(error) if error.kind() == io::ErrorKind::NotFound => true,
            Err(error) => return Err(error),
        };
        // SAFETY: the kernel has filled in as many entries as `count` now says.
        unsafe {
            for index in 0..request.batch.count as usize {
                visit(keys[index].assume_init(), values[index].assume_init());
            }
        }
        if is_last {
            return Ok(());
        }
        is_first = false;
    }
}
