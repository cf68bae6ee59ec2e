//! Jobs in Docker's and Apptainer's containers are guarded like any other.

use std::time::Duration;

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use watchdog_tests::MIB;

use crate::boot::disk;
use crate::machine::{AS_ENABLED, DROP_IN, Machine, sh};
use crate::scenarios::packages::with_a_pool;
use crate::scenarios::pausing::{BALLAST, large_caller, leave_free};
use crate::scenarios::runaway::Resource::{Disk, Memory};
use crate::scenarios::service::install_service;
use crate::scenarios::views::says;
use crate::stage::watchdog::events;
use crate::stage::{Job, Spec, Stage};

/// Docker's own limit would otherwise act first, at the slot's size.
pub const WITH_DOCKER: &str = "DOCKER = /usr/bin/docker
DOCKER_PERFORM_TEST = false
DOCKER_TRUST_LOCAL_IMAGES = true
DOCKER_EXTRA_ARGUMENTS = --memory=4g
DOCKER_VOLUMES = PROGRESS
DOCKER_VOLUME_DIR_PROGRESS = /run/progress
DOCKER_MOUNT_VOLUMES = PROGRESS
";
pub const IN_DOCKER: &str =
    "universe = docker\ndocker_image = workload\ndocker_network_type = none";
pub const WITH_APPTAINER: &str = "SINGULARITY = /opt/apptainer/bin/apptainer
SINGULARITY_BIND_EXPR = \"/run/progress\"
SINGULARITY_RUN_TEST_BEFORE_JOB = false
";
pub const IN_APPTAINER: &str =
    "universe = container\ncontainer_image = /var/tmp/workload.sif\ntransfer_container = false";
const IMAGE: &str = "/var/tmp/image";

fn make_the_images_tree() -> Result<()> {
    sh(&format!(
        "mkdir -p {IMAGE}; cd {IMAGE}; mkdir -p usr/local/bin run/progress bin; install -d -m 1777 layer tmp
         cp /mnt/workload usr/local/bin; cp /bin/dash bin/sh; cp /bin/yes bin
         cp --parents $(ldd /bin/dash | grep -o '/[^ ]*') ."
    ))
    .map(drop)
}

/// It keeps its containers on the execute partition until this is dropped.
pub struct Docker;

impl Docker {
    /// HTCondor's startd looks for it only as it starts.
    pub fn start(stage: &Stage) -> Result<Self> {
        make_the_images_tree()?;
        let start = match stage.machine.has_systemd {
            true => "systemctl restart docker",
            false => "dockerd > /var/log/scenario/dockerd.log 2>&1 < /dev/null &",
        };
        let this = Self;
        sh(&format!(
            r#"mkdir -p /etc/docker; modprobe overlay; usermod -aG docker condor
               echo '{{"iptables": false, "ip6tables": false, "bridge": "none", "data-root": "/scratch/docker",
                       "features": {{"containerd-snapshotter": false}}}}' > /etc/docker/daemon.json
               {start}
               timeout 120 sh -c 'until docker info > /dev/null 2>&1; do sleep 1; done'
               tar -C {IMAGE} -c . | docker import - workload
               condor_restart -fast -startd
               timeout 240 sh -c 'until condor_status -af HasDocker | grep true; do sleep 2; done'"#
        ))?;
        Ok(this)
    }
}

impl Drop for Docker {
    fn drop(&mut self) {
        // Any client would have systemd start it again through its socket.
        let _ = sh("systemctl stop docker.socket docker || pkill dockerd
                    timeout 60 sh -c 'while pgrep dockerd; do sleep 1; done'; umount -R /scratch/docker");
    }
}

/// The startd tries it out with an image that Debian's package leaves out.
pub fn install_apptainer() -> Result<()> {
    make_the_images_tree()?;
    sh(&format!(
        "modprobe fuse; modprobe overlay; chmod 666 /dev/fuse; mkdir -p /opt/apptainer
         mount -o ro {:?} /opt/apptainer; touch /etc/resolv.conf
         cd /opt/apptainer/bin; ln -sf $PWD/apptainer $PWD/*squash* $PWD/fuse-overlayfs /usr/bin
         apptainer build /var/tmp/workload.sif {IMAGE}
         cd /usr/libexec/condor; apptainer build --force exit_37.sif singularity_test_sandbox",
        disk("apptainer")?
    ))
    .map(drop)
}

/// The pid that it reports is that in its own namespace, and is replaced by the real one.
pub fn is_ready_in_its_container(stage: &mut Stage, job: &Job) -> Result<()> {
    stage.while_running(job, "is in its container", || job.is_ready())?;
    let pid = sh(&format!(
        "grep -l progress/{}$ -z /proc/[0-9]*/environ | cut -d / -f 3 | sort -n | tail -n 1",
        job.name
    ))?;
    job.progress.pid.store(pid.parse()?, std::sync::atomic::Ordering::Relaxed);
    stage.ready(job)
}

/// Docker makes the job's cgroup, and has to give it the cpu controller.
fn is_only_slowed(stage: &mut Stage) -> Result<()> {
    let job = stage.submit(&large_caller("waiting").submit(IN_DOCKER))?;
    is_ready_in_its_container(stage, &job)?;
    leave_free(stage, 200)?;
    stage.pass(Duration::from_secs(2))?;
    job.go();
    stage.while_running(&job, "is paused", || job.is_paused())?;
    ensure!(job.is_slowed() && !job.is_frozen(), "it was frozen");
    std::fs::remove_file(BALLAST)?;
    stage.finishes(&job)
}

pub fn docker(machine: &mut Machine) -> Result<()> {
    let mut stage = with_a_pool(machine, WITH_DOCKER, "disk.per_core = '1M'")?;
    install_service(&mut stage)?;
    sh(&format!("condor-watchdog condor-config {AS_ENABLED} > {DROP_IN}"))?;
    let _docker = Docker::start(&stage)?;
    stage.until_guarding()?;
    says("condor-watchdog check", &["inside its container counts as its disk use"])?;

    is_only_slowed(&mut stage)?;

    let in_docker = |name, steps| Spec::new(name, steps).submit(IN_DOCKER);
    let honest = stage.submit(
        &in_docker("honest", "hold:700 fallocate:560 work-appending").memory(800).disk(600),
    )?;
    let memory = stage.submit(&in_docker("memory", "wait hold"))?;
    let mut in_its_layer = in_docker("layer", "exec /bin/sh -c");
    in_its_layer.arguments.push("cd /layer; exec /usr/local/bin/workload wait append".into());
    let layer = stage.submit(&in_its_layer)?;
    let mut to_its_output = in_docker("output", "wait exec /bin/sh -c");
    to_its_output.arguments.push("exec /bin/yes".into());
    let output = stage.submit(&to_its_output.submit(&format!("{IN_DOCKER}\noutput = yes.out")))?;
    for job in [&honest, &memory, &layer, &output] {
        is_ready_in_its_container(&mut stage, job)?;
    }
    sh("condor-watchdog status")?;
    memory.go();
    Memory.is_held(&mut stage, &memory, &["Largest process: workload"])?;

    let signal = |signal: Signal| {
        sh(&format!("systemctl kill --kill-whom=main --signal={signal} condor-watchdog"))
    };
    signal(Signal::SIGSTOP)?;
    layer.go();
    stage.while_running(&layer, "is braked by the kernel alone", || layer.is_stopped())?;
    signal(Signal::SIGCONT)?;
    Disk.is_held(&mut stage, &layer, &["Largest file: output.log"])?;

    // Docker's client writes that file, and is in no cgroup of the job's.
    stage.until("there is room", |stage| Ok(stage.headroom()?.disk > 200 * MIB))?;
    output.go();
    Disk.is_held(&mut stage, &output, &["Largest file: _condor_stdout"])?;
    let alarms = events("alarm")?;
    ensure!(alarms.is_empty(), "there was an alarm: {}", alarms[0]);
    stage.finishes_untouched(&honest)
}
