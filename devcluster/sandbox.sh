#!/usr/bin/env bash
# Private namespaces and cgroups for podman and the nodes, on a machine that runs no container engine of its own.
# Nothing inside has a route to the outside, and nothing inside outlives `stop`. Needs root and cgroup v1.
#
#   sandbox.sh start | running | exec COMMAND... | stop
set -euo pipefail
self=$(realpath "$0")
run=$(dirname "$(dirname "$self")")/.cluster/sandbox
export PATH=$PATH:/usr/sbin:/sbin

die() { echo "sandbox: $*" >&2; exit 1; }

running() { [[ -e $run/pid ]] && grep -qsx "$(<"$run/pid")" "$(head -1 "$run/cgroups")/cgroup.procs"; }

join_cgroups() {
  local dir
  while read -r dir; do echo $BASHPID >"$dir/cgroup.procs"; done <"$run/cgroups"
}

# One new cgroup below the current one, in each hierarchy.
make_cgroups() {
  local controller path dir file
  while IFS=: read -r _ controller path; do
    [[ $controller ]] || continue
    dir=/sys/fs/cgroup/${controller#name=}${path%/}/devcluster.$$
    mkdir "$dir"
    echo "$dir" >>"$run/cgroups"
    if [[ $controller == cpuset ]]; then
      for file in cpuset.{cpus,mems}; do cat "$dir/../$file" >"$dir/$file"; done
    fi
    # At the default weight, the whole cluster would get as much CPU as any one busy process beside it.
    if [[ -e $dir/cpu.shares ]]; then echo 4096 >"$dir/cpu.shares"; fi
  done </proc/self/cgroup
}

configure_podman() {
  cat >"$run/storage.conf" <<END
[storage]
driver = "overlay"
graphroot = "$run/storage"
runroot = "/run/storage"
END
  cat >"$run/containers.conf" <<END
[containers]
default_ulimits = ["nofile=$(ulimit -Hn):$(ulimit -Hn)", "nproc=$(ulimit -Hu):$(ulimit -Hu)"]
pids_limit = 0
log_driver = "k8s-file"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
[network]
network_backend = "netavark"
network_config_dir = "$run/networks"
END
}

# Process 1 of the namespaces. When it ends, so does everything in them.
init() {
  local dir controller
  mount --make-rshared /
  ip link set lo up
  for dir in /run /dev/shm /sys/fs/cgroup; do mount -t tmpfs tmpfs $dir; done
  while IFS=: read -r _ controller _; do
    [[ $controller ]] || continue
    mkdir "/sys/fs/cgroup/${controller#name=}"
    mount -t cgroup -o "${controller/#name=/none,name=}" cgroup "/sys/fs/cgroup/${controller#name=}"
  done </proc/self/cgroup
  # A dead-end name server. Given none, or 127.0.0.1, podman would substitute public ones.
  ip address add 192.0.2.1/32 dev lo
  echo "nameserver 192.0.2.1" >/run/resolv.conf
  mount --bind /run/resolv.conf /etc/resolv.conf
  touch "$run/ready"
  while sleep 3600; do :; done
}

start() {
  if running; then return; fi
  stop # what a reboot left behind
  mkdir -p "$run" /lib/modules # kind mounts the latter into each node
  make_cgroups
  configure_podman
  (
    join_cgroups
    exec setsid unshare --net --mount --pid --uts --ipc --cgroup --fork --kill-child --mount-proc "$self" init
  ) </dev/null &>"$run/log" &
  echo $! >"$run/pid"
  until [[ -e $run/ready ]]; do
    kill -0 $! 2>/dev/null || die "$(<"$run/log")"
    sleep .1
  done
}

enter() {
  if [[ ${CONTAINERS_CONF:-} == "$run/containers.conf" ]]; then exec "$@"; fi # already inside
  running || die "not running. Run 'make up'."
  join_cgroups
  local pid
  pid=$(<"$run/pid")
  unset {http,https,no}_proxy {HTTP,HTTPS,NO}_PROXY
  export CONTAINERS_CONF=$run/containers.conf CONTAINERS_STORAGE_CONF=$run/storage.conf
  exec nsenter -t "$pid" --net --mount --uts --ipc --cgroup --pid="/proc/$pid/ns/pid_for_children" env -C "$PWD" "$@"
}

stop() {
  local dir
  if running; then kill -KILL "$(<"$run/pid")"; fi
  [[ ! -e $run/cgroups ]] || while read -r dir; do
    for _ in {1..150}; do
      [[ -d $dir ]] || break
      find "$dir" -depth -type d -delete 2>/dev/null || sleep .2
    done
    [[ ! -d $dir ]] || die "$dir is still in use"
  done <"$run/cgroups"
  rm -rf --one-file-system "$run"
}

case ${1:-} in
  start | running | stop) "$1" ;;
  exec) enter "${@:2}" ;;
  init) [[ $$ == 1 ]] || die "init is started by 'start'"; init ;;
  *) die "usage: sandbox.sh start | running | exec COMMAND... | stop" ;;
esac
