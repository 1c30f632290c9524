#!/bin/bash
# cluster.sh DIRECTORY: runs the Slurm cluster that DIRECTORY/conf describes until standard input closes.
# It lives in private pid, net, mount and cgroup namespaces, and takes its cgroups and DIRECTORY away when it ends.
set -euo pipefail
self=$(readlink -f "$0")
export LAB=$1
controllers=(cpu cpuacct cpuset memory devices freezer)
nodes=(node1 node2)

lab_cgroup() { echo "/sys/fs/cgroup/$1$(awk -F: -v c="$1" '$2 == c {print $3}' /proc/self/cgroup)/${LAB##*/}"; }

until_true() {
  for _ in $(seq 1200); do "$@" >/dev/null 2>&1 && return; sleep 0.1; done
  echo "gave up on: $*" >&2
  tail -n 5 "$LAB"/*.log >&2
  exit 70
}

# Each node's cgroups are children of the caller's, so the caller's limits still hold.
host() {
  trap clean_up EXIT
  for c in "${controllers[@]}"; do
    for sub in "" "${nodes[@]}"; do
      dir=$(lab_cgroup "$c")/$sub
      mkdir "$dir"
      [[ $c != cpuset ]] || for f in cpuset.cpus cpuset.mems; do cat "$dir/../$f" >"$dir/$f"; done
    done
  done
  unshare --pid --fork --kill-child --mount-proc --net --uts --mount bash "$self" "$LAB" head_node
}

# A suspended job is frozen, and a frozen process cannot be killed.
thaw() { find "$(lab_cgroup freezer)" -name freezer.state -exec sh -c 'echo THAWED >"$1"' _ {} \; 2>/dev/null || true; }

clean_up() {
  for c in "${controllers[@]}"; do
    for _ in $(seq 50); do
      find "$(lab_cgroup "$c")" -depth -type d -exec rmdir {} + 2>/dev/null || true
      [[ -d $(lab_cgroup "$c") ]] || break
      sleep 0.1
    done
  done
  rm -rf "$LAB"
}

head_node() {
  trap thaw EXIT
  ip link set lo up
  ip address add 127.0.0.2/8 dev lo  # getaddrinfo(AI_ADDRCONFIG) fails where 127.0.0.1 is the only address
  hostname head
  mkdir "$LAB"/{etc,etc.work,state}
  mount -t overlay overlay -o "lowerdir=/etc,upperdir=$LAB/etc,workdir=$LAB/etc.work" /etc
  mount -t tmpfs tmpfs /run
  cat "$LAB/hosts" >/etc/hosts
  uid=41000
  for user in $(<"$LAB/users"); do useradd -l -M -d "$LAB/work" -u $((++uid)) "$user"; done
  cp "$LAB"/conf/* /etc/slurm/

  (umask 077; head -c 128 /dev/urandom >"$LAB/munge.key")
  munged --foreground --force --key-file="$LAB/munge.key" --socket="$LAB/munge.sock" --pid-file="$LAB/munge.pid" \
    --seed-file="$LAB/munge.seed" 2>"$LAB/munge.log" &
  until_true munge -n -S "$LAB/munge.sock"
  link_munge
  [[ ! -e /etc/slurm/slurmdbd.conf ]] || accounting
  slurmctld -c
  for n in "${nodes[@]}"; do bash "$self" "$LAB" enter_node "$n" & done
  until_true sh -c '[ "$(sinfo -h -p gpu -t idle -o %D)" = 2 ]'
  touch "$LAB/ready"
  cat >/dev/null
}

link_munge() { mkdir -p /run/munge && ln -s "$LAB/munge.sock" /run/munge/munge.socket.2; }

accounting() {
  mkdir "$LAB/db.tmp"  # MariaDB deletes the temporary tables that it finds, another lab's too
  local options=(--no-defaults --user=root --datadir="$LAB/db" --tmpdir="$LAB/db.tmp")
  mariadb-install-db "${options[@]}" --auth-root-authentication-method=normal >"$LAB/db.log" 2>&1
  mariadbd "${options[@]}" --socket="$LAB/db.sock" --bind-address=127.0.0.1 >>"$LAB/db.log" 2>&1 &
  until_true mariadb-admin --no-defaults -h 127.0.0.1 ping
  chmod 600 /etc/slurm/slurmdbd.conf
  slurmdbd
  until_true sacctmgr -i add cluster lab
}

enter_node() {
  for c in "${controllers[@]}"; do echo $$ >"$(lab_cgroup "$c")/$1/cgroup.procs"; done
  exec unshare --mount --uts --cgroup bash "$self" "$LAB" node "$1"
}

node() {
  hostname "$1"
  umount -R /sys/fs/cgroup
  mount -t tmpfs tmpfs /sys/fs/cgroup
  for c in "${controllers[@]}"; do mkdir "/sys/fs/cgroup/$c"; mount -t cgroup -o "$c" cgroup "/sys/fs/cgroup/$c"; done
  mount -t tmpfs -o mode=755 tmpfs /run
  mkdir /run/slurmd
  link_munge
  mount -t tmpfs -o mode=755 tmpfs /dev
  mknod -m 666 /dev/null c 1 3; mknod -m 666 /dev/zero c 1 5; mknod -m 666 /dev/urandom c 1 9
  ln -s /proc/self/fd /dev/fd; mkdir -m 1777 /dev/shm
  for i in 0 1 2 3 4 5 6 7; do mknod -m 666 "/dev/nvidia$i" c 195 "$i"; done
  mkdir /dev/dri
  for i in $(seq 128 135); do mknod -m 666 "/dev/dri/renderD$i" c 226 "$i"; done
  echo $$ >"$LAB/$1.pid"
  exec slurmd -D -N "$1" >/dev/null 2>&1
}

"${2:-host}" "${@:3}"
