#!/usr/bin/env bash
# Process 1 of the namespaces that keeper.sh makes. It prepares them for a kubelet and runs its arguments.
# When it ends, the kernel ends every other process in them.
set -euo pipefail
[ $$ = 1 ] || { echo "run keeper.sh instead" >&2; exit 2; }

# All that a node writes is in memory, so no file is left, however it ends.
for folder in /run /var/lib /var/log; do
  mount --no-mtab -t tmpfs -o mode=755 "node${folder//\//-}" "$folder"
done
export TMPDIR=/run/tmp
mkdir "$TMPDIR"

unified=$(find /sys/fs/cgroup -maxdepth 1 -name cgroup.controllers)
mount -t sysfs -o ro sysfs /sys
if [ -n "$unified" ]; then
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  mkdir /sys/fs/cgroup/init
  echo 1 >/sys/fs/cgroup/init/cgroup.procs
  sed -E 's/[a-z_]+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
else
  mount -t tmpfs -o mode=755 cgroups /sys/fs/cgroup
  while IFS=: read -r _ controllers _; do
    [ -n "$controllers" ] || continue
    mount --mkdir -t cgroup -o "${controllers/name=/none,name=}" cgroup "/sys/fs/cgroup/${controllers#name=}"
  done </proc/self/cgroup
fi

# The kubelet insists on these values, which are the whole machine's. It is shown files in their place.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=$(mktemp)
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done

# So that what a CSI driver mounts reaches the pods. The mounts were cut off from the machine's by unshare.
mount --make-rshared /
ip link set lo up

exec 3<&0
cat <&3 >/dev/null &
"$@" </dev/null 3<&- &
wait -n
