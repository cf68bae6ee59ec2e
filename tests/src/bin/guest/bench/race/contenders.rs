//! The guards that are compared, and how each is set up.

use crate::machine::NO_MEMORY_LIMIT;

pub struct Contender {
    pub name: &'static str,
    /// For HTCondor, on top of its stock settings.
    pub pool_settings: &'static str,
    /// Command lines.
    pub start: &'static str,
    pub stop: &'static str,
}

const HTCONDOR_ALONE: Contender = Contender { name: "", pool_settings: "", start: "", stop: "" };

/// The fastest that HTCondor can be made to look. Its limit is the job's request.
pub const POLLING: &str = "\
CGROUP_MEMORY_LIMIT_POLICY = none
STARTER_UPDATE_INTERVAL = 1
STARTER_INITIAL_UPDATE_INTERVAL = 1
STARTER_UPDATE_INTERVAL_TIMESLICE = 1
POLLING_INTERVAL = 1
MAXJOBRETIREMENTTIME = 0
WANT_VACATE = false
use POLICY : HOLD_IF_DISK_EXCEEDED, HOLD_IF_MEMORY_EXCEEDED";

pub const CONTENDERS: [Contender; 7] = [
    // The limit is in the drop-in, as each round empties the daemon's state directory.
    Contender {
        name: "The watchdog",
        pool_settings: "include command : /mnt/condor-watchdog condor-config --lenient none",
        start: "\
systemd-run --unit=guard -p Type=notify /mnt/condor-watchdog run
timeout 60 sh -c 'until /mnt/condor-watchdog status; do sleep 1; done'",
        stop: "systemctl stop guard",
    },
    // As strict as polling is, and with the same interval.
    Contender {
        name: "The watchdog, strict",
        pool_settings: "POLLING_INTERVAL = 1\ninclude command : /mnt/condor-watchdog condor-config --lenient 1x",
        start: "\
printf 'memory.job_limit = \"1x\"\\ndisk.job_limit = \"1x\"\\n' > /run/strict.toml
systemd-run --unit=guard -p Type=notify /mnt/condor-watchdog run --config /run/strict.toml
timeout 60 sh -c 'until /mnt/condor-watchdog status; do sleep 1; done'",
        stop: "systemctl stop guard",
    },
    Contender { name: "Stock HTCondor", ..HTCONDOR_ALONE },
    // Its volumes lie outside the execute partition, which no job can then fill.
    Contender {
        name: "HTCondor with LVM",
        pool_settings: "\
STARTD_ENFORCE_DISK_LIMITS = true
LVM_BACKING_FILE = /data/.volumes.img
LVM_BACKING_FILE_SIZE_MB = 4096",
        ..HTCONDOR_ALONE
    },
    Contender { name: "HTCondor, polling", pool_settings: POLLING, ..HTCONDOR_ALONE },
    // It acts at the watchdog's reserve, however much swap is free.
    Contender {
        name: "earlyoom",
        pool_settings: NO_MEMORY_LIMIT,
        start: "systemd-run --unit=guard -p Nice=-20 earlyoom -M 262144 -s 100,100 --avoid ^condor_",
        stop: "systemctl stop guard",
    },
    // It waits for swap or stalls, so both thresholds are far below its defaults.
    Contender {
        name: "systemd-oomd",
        pool_settings: NO_MEMORY_LIMIT,
        start: "\
printf '[OOM]\\nSwapUsedLimit=5%%\\nDefaultMemoryPressureDurationSec=1s\\n' > /etc/systemd/oomd.conf
systemctl set-property --runtime system.slice ManagedOOMSwap=kill ManagedOOMMemoryPressure=kill \\
  ManagedOOMMemoryPressureLimit=20%
systemctl start systemd-oomd",
        stop: "systemctl stop systemd-oomd.socket systemd-oomd",
    },
];
