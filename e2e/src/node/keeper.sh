#!/usr/bin/env bash
# Usage: keeper.sh COMMAND...
# Runs COMMAND in namespaces and cgroups of its own, until it ends or standard input closes. Then removes the cgroups,
# which are all that would outlast the namespaces.
set -euo pipefail

name=snapshot-e2e.$$
cgroups=()

remove_cgroups() {
  for cgroup in "${cgroups[@]}"; do
    # The kernel takes a moment to see that one is empty.
    for _ in {1..100}; do
      find "$cgroup" -depth -type d -delete 2>/dev/null && continue 2
      sleep 0.1
    done
    echo "cannot remove $cgroup" >&2
  done
}
trap remove_cgroups EXIT

if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
  # Version 2 hands no controller down from a cgroup that holds processes, so this one is a sibling of ours.
  mkdir "${cgroups[0]:=/sys/fs/cgroup$(dirname "$(sed -n 's/^0:://p' /proc/self/cgroup)")/$name}"
else
  # Below ours, so that the machine's limits still hold.
  while IFS=: read -r _ controllers path; do
    [ -n "$controllers" ] || continue
    parent=/sys/fs/cgroup/${controllers#name=}$path
    mkdir "$parent/$name"
    cgroups+=("$parent/$name")
    if [ "$controllers" = cpuset ]; then
      cp "$parent/cpuset.cpus" "$parent/cpuset.mems" "$parent/$name"
    fi
  done </proc/self/cgroup
fi

(
  for cgroup in "${cgroups[@]}"; do
    echo "$BASHPID" >"$cgroup/cgroup.procs"
  done
  exec unshare --mount --net --pid --cgroup --uts --ipc --fork --kill-child --mount-proc \
    bash "$(dirname "$0")/init.sh" "$@"
)
