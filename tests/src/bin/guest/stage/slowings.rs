//! Notes each time that the watchdog takes a cgroup's processor time away. The kernel has no trace
//! event for that, so this follows the writes to every `cpu.max`.

use std::collections::BTreeSet;
use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use anyhow::Result;
use nix::fcntl::AT_FDCWD;
use nix::sys::fanotify::{EventFFlags, Fanotify, FanotifyEvent, InitFlags, MarkFlags, MaskFlags};

/// The cgroup's id, once for each pause.
static SEEN: Mutex<Vec<u64>> = Mutex::new(Vec::new());

pub fn seen() -> MutexGuard<'static, Vec<u64>> {
    SEEN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn is_slowed(cgroup: &Path) -> bool {
    fs::read_to_string(cgroup.join("cpu.max")).is_ok_and(|quota| quota.starts_with("1000 "))
}

/// For as long as the guest runs.
pub fn follow() -> Result<()> {
    let fanotify = Fanotify::init(InitFlags::FAN_CLOEXEC, EventFFlags::O_CLOEXEC)?;
    let whole = MarkFlags::FAN_MARK_ADD | MarkFlags::FAN_MARK_FILESYSTEM;
    fanotify.mark(whole, MaskFlags::FAN_MODIFY, AT_FDCWD, Some("/sys/fs/cgroup"))?;
    thread::spawn(move || {
        // SAFETY: it has no preconditions. A busy job must not keep the observer from looking.
        unsafe { nix::libc::nice(-15) };
        let mut slowed = BTreeSet::new();
        loop {
            // An event fails if its file cannot be opened, as when the cgroup has gone.
            for event in fanotify.read_events().unwrap_or_default() {
                let Some((cgroup, is_slowed)) = new_quota(&event) else { continue };
                // A pause that was over before this look counts too.
                let was_slowed = slowed.remove(&cgroup);
                seen().extend((!was_slowed).then_some(cgroup));
                slowed.extend(is_slowed.then_some(cgroup));
            }
        }
    });
    Ok(())
}

/// `None` unless the watchdog has written to a `cpu.max`.
fn new_quota(event: &FanotifyEvent) -> Option<(u64, bool)> {
    let file = fs::read_link(format!("/proc/self/fd/{}", event.fd()?.as_raw_fd())).ok()?;
    let writer = || fs::read_to_string(format!("/proc/{}/comm", event.pid()));
    if !file.ends_with("cpu.max") || writer().ok()?.trim() != "condor-watchdog" {
        return None;
    }
    let cgroup = file.parent()?;
    Some((fs::metadata(cgroup).ok()?.ino(), is_slowed(cgroup)))
}
