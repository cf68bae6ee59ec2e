//! A job for the scenarios. Each argument is one step, such as `hold:100`; sizes are MiB.

mod blocked;
mod busy;
mod checksums;
mod disk;
mod i386;
mod kernel_memory;
mod memory;
mod one_allocation;
mod one_write;
mod rare_writes;
mod refusals;
mod tricks;

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::sys::time::TimeValLike;
use nix::time::ClockId;
use watchdog_tests::{MIB, PROGRESS_VARIABLE, Progress, nanoseconds_since_boot};

use crate::one_write::Call;

const ENDLESS: u64 = 1 << 40;
const BEAT: Duration = Duration::from_millis(50);

static PROGRESS: OnceLock<&Progress> = OnceLock::new();

fn progress() -> &'static Progress {
    PROGRESS.wait()
}

extern "C" fn count_resumption(_: i32) {
    progress().last_resumed.store(nanoseconds_since_boot(), Relaxed);
    progress().resumptions.fetch_add(1, Relaxed);
}

fn main() -> Result<()> {
    let page = Progress::map(Path::new(&env::var(PROGRESS_VARIABLE)?))?;
    PROGRESS.get_or_init(|| page);
    // Without SA_RESTART, as a careless job would have it.
    let action =
        SigAction::new(SigHandler::Handler(count_resumption), SaFlags::empty(), SigSet::empty());
    // SAFETY: the handler only reads the clock and writes atomics.
    unsafe { sigaction(Signal::SIGCONT, &action) }?;
    let _ = page.pid.compare_exchange(0, std::process::id() as i32, Relaxed, Relaxed);

    let mut job = Job::default();
    let mut steps = env::args().skip(1);
    while let Some(step) = steps.next() {
        if step == "exec" {
            bail!(Command::new(steps.next().context("exec what?")?).args(steps).exec());
        }
        job.run(&step).with_context(|| step)?;
    }
    Ok(())
}

#[derive(Default)]
struct Job {
    memory: memory::Held,
    log: disk::Log,
}

impl Job {
    fn run(&mut self, step: &str) -> Result<()> {
        let (verb, argument) = step.split_once(':').unwrap_or((step, ""));
        let count = || argument.parse::<u64>();
        let size = || if argument.is_empty() { Ok(ENDLESS) } else { count().map(|mib| mib * MIB) };
        if let Some(step) = step.strip_prefix("attempt-") {
            let error = self.run(step).err().and_then(|error| error.downcast::<nix::Error>().ok());
            progress().errno.store(error.map_or(0, |errno| errno as i32), Relaxed);
            return Ok(());
        }
        if let Some(step) = step.strip_prefix("timed-") {
            let before = processor_time()?;
            self.run(step)?;
            let spent = processor_time()? - before;
            progress().timed_nanoseconds.store(spent.as_nanos() as u64, Relaxed);
            return Ok(());
        }
        if let Some(call) = verb.strip_suffix("-at-once") {
            if let Ok(call) = ValueEnum::from_str(call, false) {
                return one_write::append(call, size()?);
            }
            if let Ok(call) = ValueEnum::from_str(call, false) {
                return one_allocation::append(call, size()?);
            }
        }
        match verb {
            "wait" | "wait-long" => {
                // Thousands of jobs that look often would leave no time to start the rest.
                let rest = if verb == "wait" { BEAT / 5 } else { 40 * BEAT };
                let turn = progress().waits_reached.fetch_add(1, Relaxed);
                while progress().waits_allowed.load(Relaxed) <= turn && !should_finish() {
                    thread::sleep(rest);
                }
                Ok(())
            }
            "work" => {
                until_told_to_finish(|| self.memory.verify_some().map(|()| thread::sleep(BEAT)))
            }
            "work-appending" => self.keep_appending(BEAT),
            "work-logging" => self.keep_appending(Duration::from_millis(1)),
            "threads" | "processes" => {
                let (copies, step) = argument.split_once(':').context("how many, of what?")?;
                if verb == "threads" {
                    in_threads(copies.parse()?, step)
                } else {
                    in_processes(copies.parse()?, step)
                }
            }
            "prepare-busy" => busy::make_files(argument),
            "busy" => busy::rounds(Duration::from_secs(count()?)),
            "block-in-every-call" => blocked::start_threads(),
            "take-locks" => busy::take_locks(),
            "touch-and-free" => {
                until_told_to_finish(|| memory::Held::default().grow(MIB, memory::Pages::Small))
            }
            "populate-and-free" => {
                until_told_to_finish(|| memory::Held::default().populate(size()?))
            }
            "keep-asking-in-vain" => until_told_to_finish(|| {
                ensure!(memory::Held::default().populate(size()?).is_err(), "it got the memory");
                thread::sleep(BEAT);
                Ok(())
            }),
            "touch-again" => memory::touch_again_and_again(),
            "keep-rewriting" => until_told_to_finish(|| disk::write_deleted(size()?)),
            // The size is in KiB a second.
            "trickle" => until_told_to_finish(|| {
                thread::sleep(10 * BEAT);
                self.memory.grow((count()? << 10).max(8192) / 2, memory::Pages::Small)
            }),
            "rest" => {
                thread::sleep(Duration::from_secs(count()?));
                Ok(())
            }
            "slowly" => self.slowly(argument),
            "shell" => {
                ensure!(Command::new("sh").args(["-ec", argument]).status()?.success());
                Ok(())
            }
            "subgroup" => enter_subgroup(argument),

            "hold" => self.memory.grow(size()?, memory::Pages::Huge),
            "hold-small" => self.memory.grow(size()?, memory::Pages::Small),
            "free-lazily" => self.memory.free_lazily(size()?),
            "free-and-rewrite" => self.memory.free_and_rewrite(size()?),
            "split-huge-pages" => self.memory.split_huge_pages(size()?),
            "populate" => self.memory.populate(size()?),
            "map-locked" => memory::map_locked(size()?),
            "mlock" => self.memory.lock(size()?),
            "read-into-memory" => self.memory.read_into(size()?),
            "shm-fallocate" => disk::fallocate(&memory::shared_file()?, size()?),
            "shm-fill" => disk::fill(&memory::shared_file()?, size()?),
            "memfd-fill" => disk::fill(&memory::anonymous_file()?, size()?),
            "map-and-unmap" => memory::map_and_unmap(size()?),
            "refault" => memory::refault(count()?),
            "map-sparsely" => self.memory.map_sparsely(size()?),
            "load-mapped-file" => memory::load_mapped_file(Path::new(argument)),
            "use-mapped-file" => memory::use_mapped_file(Path::new(argument)),
            "map-file" => memory::map_file(Path::new(argument)).map(drop),
            "lock-file" => Ok(memory::map_file(Path::new(argument))?.lock()?),
            "grow-page-tables" => kernel_memory::grow_page_tables(),
            "grow-pipes" => kernel_memory::grow_pipes(),
            "bind" => kernel_memory::bind_to_numa_node(count()?),
            "look-up-names" => memory::look_up_names(count()?),

            "append" => self.log.append(size()?),
            "append-small" => disk::append_small(size()?),
            "append-with-header" => disk::append_with_header(size()?),
            "read-small" => disk::read_small(size()?),
            "append-at-once" => one_write::append_by_flag(size()?),
            "stream-at-once" => one_write::stream(size()?),
            "overwrite-at-once" => one_write::overwrite(Call::Pwrite),
            "overwrite32-at-once" => one_write::overwrite(Call::Pwrite32),
            "fallocate" => disk::fallocate(&disk::create("allocated")?, size()?),
            "uring-fallocate" => disk::uring_fallocate(size()?),
            "refused-through-uring" => refusals::carry_on_after_io_uring(size()?),
            "refused-calls" => refusals::carry_on_after_each(),
            "remove" => Ok(fs::remove_file(argument)?),
            "write-deleted" => disk::write_deleted(size()?),
            "write-mapped" => disk::write_mapped(),
            "copy-range" => disk::copy_range(),
            "create-files" => {
                disk::create_entries(count()?, |path| fs::File::create(path).map(drop))
            }
            "create-directories" => disk::create_entries(count()?, |path| fs::create_dir(path)),
            "link" => disk::create_entries(count()?, |path| fs::hard_link(disk::LOG, path)),
            "allocate-and-free" => until_told_to_finish(|| {
                disk::fallocate(&disk::create("allocated")?, size()?)?;
                fs::remove_file("allocated")?;
                thread::sleep(10 * BEAT);
                Ok(())
            }),
            "append-by-call-flag" => rare_writes::append_by_call_flag(),
            "preallocate-backwards" => rare_writes::preallocate_backwards(),
            "zero-ranges" => rare_writes::zero_ranges(),
            "write-backwards" => rare_writes::write_backwards(),
            "write-cached-holes" => rare_writes::write_cached_holes(),
            "write-cached-holes-of" => rare_writes::write_cached_holes_of(argument),
            "fill-cached-holes-of" => rare_writes::fill_cached_holes_of(argument),
            "set-attributes" => rare_writes::set_attributes(argument.parse()?),
            "link-long-names" => rare_writes::link_long_names(),
            "dump-core" => rare_writes::dump_core(),
            "send-file" => rare_writes::send_file(),
            "write-nameless" => rare_writes::write_nameless(),
            "die-at-the-gate" => tricks::die_at_the_gate(count()?),
            "sysv-fill" => tricks::fill_a_sysv_segment(size()?, false),
            "sysv-fill-locked" => tricks::fill_a_sysv_segment(size()?, true),
            "plant-traps" => tricks::plant_traps(),
            "descend" => tricks::descend(count()?),
            "descend-with-leaves" => tricks::descend_with_leaves(count()?),
            "forge-ads" => tricks::forge_ads(),
            "checksum-writes" => checksums::with_plain_writes(Duration::ZERO),
            "checksum-bursts" => checksums::with_plain_writes(2 * BEAT),
            "checksum-uring" => checksums::with_io_uring(),
            _ => bail!("no such step"),
        }
    }

    fn keep_appending(&mut self, rest: Duration) -> Result<()> {
        until_told_to_finish(|| self.log.append(4096).map(|()| thread::sleep(rest)))
    }

    /// `5:100:hold` takes 100 MiB, at 5 MiB a second.
    fn slowly(&mut self, argument: &str) -> Result<()> {
        let [rate, size, verb] = argument.split(':').collect::<Vec<_>>()[..] else {
            bail!("how fast, how much, of what?");
        };
        let (start, each) = (Instant::now(), Duration::from_secs(1) / rate.parse()?);
        for done in 1..=size.parse()? {
            self.run(&format!("{verb}:1"))?;
            thread::sleep((each * done).saturating_sub(start.elapsed()));
        }
        Ok(())
    }
}

fn processor_time() -> Result<Duration> {
    let children = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let children = (children.user_time() + children.system_time()).num_microseconds();
    let own = Duration::from(ClockId::CLOCK_PROCESS_CPUTIME_ID.now()?);
    Ok(own + Duration::from_micros(children as u64))
}

fn should_finish() -> bool {
    progress().should_finish.load(Relaxed)
}

fn until_told_to_finish(mut round: impl FnMut() -> Result<()>) -> Result<()> {
    while !should_finish() {
        round()?;
        progress().rounds.fetch_add(1, Relaxed);
    }
    Ok(())
}

fn in_threads(copies: usize, step: &str) -> Result<()> {
    thread::scope(|scope| {
        let threads: Vec<_> =
            (0..copies).map(|_| scope.spawn(|| Job::default().run(step))).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().ok().context("a thread panicked")?)
    })
}

fn in_processes(copies: usize, step: &str) -> Result<()> {
    let program = env::current_exe()?;
    let start = |_| Command::new(&program).args(["wait", step]).spawn();
    for mut child in (0..copies).map(start).collect::<Result<Vec<_>, _>>()? {
        ensure!(child.wait()?.success(), "a child failed");
    }
    Ok(())
}

/// Moves into a new cgroup below the present one, as a pilot does.
fn enter_subgroup(name: &str) -> Result<()> {
    let own = fs::read_to_string("/proc/self/cgroup")?;
    let subgroup = format!("/sys/fs/cgroup{}/{name}", own.trim().trim_start_matches("0::"));
    fs::create_dir_all(&subgroup)?;
    Ok(fs::write(format!("{subgroup}/cgroup.procs"), "0")?)
}
