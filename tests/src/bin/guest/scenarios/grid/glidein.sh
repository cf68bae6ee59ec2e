#!/bin/sh
# A glidein: an HTCondor of its own, with its memory limits off, that runs a steady and a wild payload.
# It ends when the steady one has, and leaves the inner pool's word on both in /data.
set -eu
export PATH=/usr/local/bin:/usr/sbin:/usr/bin CONDOR_CONFIG="$PWD/condor_config"
unset _CONDOR_SCRATCH_DIR _CONDOR_SLOT _CONDOR_JOB_AD _CONDOR_MACHINE_AD _CONDOR_CHIRP_CONFIG
mkdir log spool execute
cat > condor_config << END
RELEASE_DIR = /usr
LIB = /usr/lib/condor
LIBEXEC = /usr/libexec/condor
LOCAL_DIR = $PWD
LOCK = $PWD/log
RUN = $PWD/log
CONDOR_HOST = 127.0.0.1
COLLECTOR_HOST = 127.0.0.1:9700
NETWORK_INTERFACE = 127.0.0.1
USE_SHARED_PORT = false
USE_PROCD = false
DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD
SEC_DEFAULT_AUTHENTICATION_METHODS = FS
SEC_DEFAULT_ENCRYPTION = optional
SEC_DEFAULT_INTEGRITY = optional
ALLOW_READ = *
ALLOW_WRITE = *
ALLOW_DAEMON = *
ALLOW_NEGOTIATOR = *
ALLOW_ADMINISTRATOR = *
CREATE_CGROUP_WITHOUT_ROOT = true
CGROUP_MEMORY_LIMIT_POLICY = none
NUM_CPUS = 2
RUNBENCHMARKS = false
ENABLE_URL_TRANSFERS = false
DOCKER =
SINGULARITY =
NEGOTIATOR_INTERVAL = 5
NEGOTIATOR_CYCLE_DELAY = 1
END
cat > payloads.submit << 'END'
executable = /usr/local/bin/workload
transfer_executable = false
should_transfer_files = yes
environment = WORKLOAD_PROGRESS=/run/progress/$(name)
log = $(name).log
request_memory = 64
request_disk = 1M
queue name, arguments from (
  steady, hold:40 work-appending
  wild, wait hold
)
END
condor_master -f &
master=$!
trap 'cp -r log /data/glidein-log' EXIT
until condor_submit payloads.submit; do sleep 3; done
until grep -qs 'Job was held' wild.log; do sleep 1; done
condor_q 1.1 -af JobStatus HoldReasonCode > /data/wild
until grep -qs 'Job terminated' steady.log; do sleep 1; done
grep 'return value' steady.log > /data/steady
kill -QUIT "$master"
wait
