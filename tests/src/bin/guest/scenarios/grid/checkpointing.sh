#!/bin/sh
# Saves its state when it is told to leave, and ends at once if it finds that state.
# Its arguments are the exit code after a checkpoint, and the steps of its work.
code=$1
shift
if [ -e checkpoint ] && [ ! -e /data/ignore-the-checkpoint ]; then
    cat checkpoint > /data/resumed-from
    exit 0
fi
trap 'echo "step 7" > checkpoint; kill -KILL $!; exit "$code"' TERM
/usr/local/bin/workload "$@" &
wait
