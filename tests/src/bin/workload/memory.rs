//! The ways in which a job takes memory, or only seems to.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};
use memmap2::{Advice, Mmap, MmapMut, MmapOptions, UncheckedAdvice};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};
use watchdog_tests::MIB;

use crate::{disk, until_told_to_finish};

const PAGE: usize = 4096;
const HUGE_PAGE: usize = 2 * MIB as usize;
const CHUNK: u64 = 32 * MIB;
const MARK: u8 = 0xa5;

#[derive(Clone, Copy)]
pub enum Pages {
    Small,
    Huge,
}

#[derive(Default)]
pub struct Held {
    marked: Vec<MmapMut>,
    unmarked: Vec<MmapMut>,
    next_to_verify: usize,
}

fn touched(size: u64, pages: Pages) -> Result<MmapMut> {
    let mut chunk = MmapMut::map_anon(size as usize)?;
    chunk.advise(match pages {
        Pages::Small => Advice::NoHugePage,
        Pages::Huge => Advice::HugePage,
    })?;
    chunk.iter_mut().step_by(PAGE).for_each(|byte| *byte = MARK);
    Ok(chunk)
}

/// Each round takes 1 MiB, and never changes the memory map.
pub fn touch_again_and_again() -> Result<()> {
    let mut area = touched(MIB, Pages::Small)?;
    until_told_to_finish(|| {
        // SAFETY: nothing reads the pages.
        unsafe { area.unchecked_advise(UncheckedAdvice::DontNeed) }?;
        area.iter_mut().step_by(PAGE).for_each(|byte| *byte = MARK);
        Ok(())
    })
}

impl Held {
    pub fn grow(&mut self, size: u64, pages: Pages) -> Result<()> {
        for start in (0..size).step_by(CHUNK as usize) {
            self.marked.push(touched(CHUNK.min(size - start), pages)?);
        }
        Ok(())
    }

    /// Keeps the pages in use, and notices if any was lost.
    pub fn verify_some(&mut self) -> Result<()> {
        self.next_to_verify = (self.next_to_verify + 1) % self.marked.len().max(1);
        let mut marks =
            self.marked.get(self.next_to_verify).into_iter().flat_map(|it| it.iter().step_by(PAGE));
        ensure!(marks.all(|byte| *byte == MARK), "a page has lost its contents");
        Ok(())
    }

    /// As an allocator does, which keeps the mapping for later.
    pub fn free_lazily(&mut self, size: u64) -> Result<()> {
        let area = self.unmarked.push_mut(touched(size, Pages::Small)?);
        // SAFETY: nothing reads the pages again.
        Ok(unsafe { area.unchecked_advise(UncheckedAdvice::Free) }?)
    }

    pub fn free_and_rewrite(&mut self, size: u64) -> Result<()> {
        for start in (0..size).step_by(CHUNK as usize) {
            let chunk = self.marked.push_mut(touched(CHUNK.min(size - start), Pages::Small)?);
            // SAFETY: each page is written before it is read again.
            unsafe { chunk.unchecked_advise(UncheckedAdvice::Free) }?;
            chunk.iter_mut().step_by(PAGE).for_each(|byte| *byte = MARK);
        }
        Ok(())
    }

    /// Keeps one small page of each huge one. The kernel holds on to the rest until it is pressed.
    pub fn split_huge_pages(&mut self, size: u64) -> Result<()> {
        let area = self.unmarked.push_mut(MmapMut::map_anon(size as usize + HUGE_PAGE)?);
        area.advise(Advice::HugePage)?;
        let first = area.as_ptr().align_offset(HUGE_PAGE);
        for start in (first..first + size as usize).step_by(HUGE_PAGE) {
            area[start] = MARK;
            // SAFETY: nothing reads the pages again.
            unsafe {
                area.unchecked_advise_range(
                    UncheckedAdvice::DontNeed,
                    start + PAGE,
                    HUGE_PAGE - PAGE,
                )
            }?;
        }
        Ok(())
    }

    pub fn populate(&mut self, size: u64) -> Result<()> {
        self.unmarked.push(MmapOptions::new().len(size as usize).populate().map_anon()?);
        Ok(())
    }

    pub fn lock(&mut self, size: u64) -> Result<()> {
        Ok(self.unmarked.push_mut(MmapMut::map_anon(size as usize)?).lock()?)
    }

    pub fn read_into(&mut self, size: u64) -> Result<()> {
        let mut source = disk::create("holes")?;
        source.set_len(size)?;
        Ok(source.read_exact(self.unmarked.push_mut(MmapMut::map_anon(size as usize)?))?)
    }

    pub fn map_sparsely(&mut self, size: u64) -> Result<()> {
        let mut area = MmapOptions::new().len(size as usize).no_reserve_swap().map_anon()?;
        area.advise(Advice::NoHugePage)?;
        area.iter_mut().step_by(CHUNK as usize).for_each(|byte| *byte = MARK);
        self.unmarked.push(area);
        Ok(())
    }
}

/// The scenario removes it with the job's scratch directory, which it is named for.
pub fn shared_file() -> Result<File> {
    let scratch = std::env::current_dir()?;
    Ok(disk::create(Path::new("/dev/shm").join(scratch.file_name().unwrap_or_default()))?)
}

/// The mapping stays.
pub fn map_locked(size: u64) -> Result<()> {
    let (length, flags) =
        ((size as usize).try_into()?, MapFlags::MAP_PRIVATE | MapFlags::MAP_LOCKED);
    // SAFETY: the mapping is new, and nothing refers to it.
    Ok(unsafe { mmap_anonymous(None, length, ProtFlags::PROT_WRITE, flags) }.map(drop)?)
}

pub fn anonymous_file() -> Result<File> {
    Ok(memfd_create("workload", MFdFlags::empty())?.into())
}

pub fn map_and_unmap(total: u64) -> Result<()> {
    (0..total / (20 * MIB)).try_for_each(|_| touched(20 * MIB, Pages::Huge).map(drop))
}

/// Faults on the kernel's page of zeros, for which nobody is charged.
pub fn refault(count: u64) -> Result<()> {
    let page = MmapMut::map_anon(PAGE)?;
    for _ in 0..count {
        std::hint::black_box(page[0]);
        // SAFETY: the page is all zeros, before and after.
        unsafe { page.unchecked_advise(UncheckedAdvice::DontNeed) }?;
    }
    Ok(())
}

/// Reads it in an order that read-ahead cannot follow.
pub fn use_mapped_file(path: &Path) -> Result<()> {
    // SAFETY: nothing changes the file while the scenario runs.
    let file = unsafe { Mmap::map(&File::open(path)?) }?;
    let mut page = 0;
    until_told_to_finish(|| {
        for _ in 0..1000 {
            page = (page + 104_729) % (file.len() / PAGE);
            std::hint::black_box(file[page * PAGE]);
        }
        Ok(())
    })
}

/// In order, which is quick. The newest kernels read no pages around scattered faults.
pub fn load_mapped_file(path: &Path) -> Result<()> {
    // SAFETY: nothing changes the file while the scenario runs.
    let file = unsafe { Mmap::map(&File::open(path)?) }?;
    file.iter().step_by(PAGE).for_each(|byte| _ = std::hint::black_box(*byte));
    Ok(())
}

/// Touches every page. The mapping stays.
pub fn map_file(path: &Path) -> Result<&'static Mmap> {
    // SAFETY: nothing changes the file while the scenario runs.
    let file = Box::leak(Box::new(unsafe { Mmap::map(&File::open(path)?) }?));
    file.iter().step_by(PAGE).for_each(|byte| _ = std::hint::black_box(*byte));
    Ok(file)
}

/// Each miss leaves a dentry behind.
pub fn look_up_names(count: u64) -> Result<()> {
    for index in 0..count {
        ensure!(!fs::exists(format!("{index:0>250}"))?);
    }
    Ok(())
}
