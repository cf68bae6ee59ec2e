#!/bin/sh
# A pilot with two payloads, each in a sub-cgroup and a directory of its own.
# Its arguments are the steps of the wild payload, and the command that clears up after that.
set -eu
own=/sys/fs/cgroup$(cut -d : -f 3 /proc/self/cgroup)
mkdir "$own/controller" "$own/steady" "$own/wild" steady wild
echo 0 > "$own/controller/cgroup.procs"
echo +memory > "$own/cgroup.subtree_control"

payload() (
    cd "$1"
    echo 0 > "$own/$1/cgroup.procs"
    # shellcheck disable=SC2086 # Each step is an argument.
    WORKLOAD_PROGRESS=/run/progress/$1 exec workload $2
)

payload steady "hold:40 append:10 work-appending" &
steady=$!
payload wild "$1" || echo "$?" > exit-code
$2
wait "$steady"
