//! The escapes that turn on how HTCondor lays a job out.

use std::process::{Command, Stdio};

use anyhow::Result;

use super::elsewhere::{SHARED, make_shared_directory};
use crate::machine::{Machine, sh};
use crate::scenarios::runaway::Resource::{Disk, Memory};
use crate::stage::{Spec, Stage};

/// An RSA key takes long to make under emulation.
const QUICK_KEYS: &str = r#"SSH_TO_JOB_SSH_KEYGEN_ARGS = "-N '' -C '' -q -f %f -t ed25519""#;

/// From HTCondor 25.4, the scratch directory is not the job's user's.
pub fn files(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor_with(machine, QUICK_KEYS, "disk.per_core = '1M'")?;
    make_shared_directory()?;
    let honest = stage.submit(&Disk.large_honest())?;
    let outside = format!("exec dd if=/dev/zero of={SHARED}/out bs=128k");
    let outside = stage.submit(&Spec::shell("outside", &outside))?;
    let deleted = stage.start(&Spec::new("deleted", "wait write-deleted"))?;
    [&honest, &outside].into_iter().try_for_each(|job| stage.ready(job))?;
    deleted.go();
    Disk.is_held(&mut stage, &deleted, &["Largest file: hidden (deleted)"])?;
    stage.until("its space is back", |stage| Ok(stage.headroom()?.disk > 200 << 20))?;
    outside.go();
    Disk.is_held(&mut stage, &outside, &[&format!("Largest file: {SHARED}/out")])?;
    sh(&format!("rm {SHARED}/out"))?;
    stage.finishes_untouched(&honest)
}

/// Neither the job nor its session passes the limit alone.
pub fn ssh(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor_with(machine, QUICK_KEYS, "memory.job_limit = '2x'")?;
    let job = stage.start(&Spec::new("job", "hold:150 work"))?;
    let line = format!(
        "exec setpriv --reuid alice --regid alice --clear-groups env HOME=/home/alice \
         condor_ssh_to_job -auto-retry {} /usr/local/bin/workload hold-small:200 work",
        job.id
    );
    let mut session = Command::new("sh").args(["-c", &line]).stdin(Stdio::null()).spawn()?;
    let held = Memory.is_held(&mut stage, &job, &["past this node's limit of 256 MiB"]);
    let _ = (session.kill(), session.wait());
    held?;
    // The session's cgroup may be left behind, and must not confuse the slot's next job with this one.
    let next = stage.start(&Spec::new("next", "hold:200 work"))?;
    stage.finishes_untouched(&next)
}
