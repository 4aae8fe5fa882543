#!/usr/bin/env bash
# Runs a command beside a real Slurm of two nodes, n1 and n2, and then stops the cluster.
# Each node has four GPU resources, which are links to /dev/null: Slurm hands them out all the same.
#
# The cluster has a network of its own with only loopback, and its own process ids, so that
# everything that it started ends with this script.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

if [[ ${1-} != --inside ]]; then
    for tool in slurmctld slurmd sbatch munged ip; do
        command -v $tool >/dev/null || {
            echo "$tool is missing. On Debian: apt-get install slurmctld slurmd slurm-client munge iproute2" >&2
            exit 1
        }
    done
    CLUSTER=$(mktemp -d)
    export CLUSTER
    trap 'rm -rf "$CLUSTER"' EXIT
    as_root=()
    ((EUID == 0)) || as_root=(--map-root-user)
    unshare "${as_root[@]}" --net --pid --mount --mount-proc --fork --kill-child "$0" --inside "$@"
    exit
fi
shift

ip link set lo up
# Slurm's name lookups fail on a host whose only address is 127.0.0.1.
ip address add 127.0.0.2/8 dev lo

chmod 755 "$CLUSTER"
mkdir "$CLUSTER"/{state,n1,n2,dev}
for number in 0 1 2 3; do ln -s /dev/null "$CLUSTER/dev/gpu$number"; done
install -m 600 <(head -c 128 /dev/urandom) "$CLUSTER/key"

export SLURM_CONF=$CLUSTER/slurm.conf
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=16817
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$CLUSTER/munge.sock
SlurmUser=root
StateSaveLocation=$CLUSTER/state
SlurmdSpoolDir=$CLUSTER/%n
SlurmctldPidFile=$CLUSTER/controller.pid
SlurmdPidFile=$CLUSTER/%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
SlurmdTimeout=10
ReturnToService=0
KillWait=10
TaskProlog=$CLUSTER/task-prolog
GresTypes=gpu
NodeName=n[1-2] NodeHostname=localhost NodeAddr=127.0.0.1 Port=[16818-16819] CPUs=8 Gres=gpu:4
PartitionName=gpu Nodes=ALL Default=YES
END
echo "Name=gpu File=$CLUSTER/dev/gpu[0-3] Flags=nvidia_gpu_env" >"$CLUSTER/gres.conf"
# Both nodes are this machine, but each must have a lock folder of its own, and a name that resolves.
install -m 755 /dev/stdin "$CLUSTER/task-prolog" <<'END'
#!/bin/sh
echo "export ACCELRUN_LOCK_DIR=${ACCELRUN_LOCK_DIR%.n[12]}.$SLURMD_NODENAME"
END
echo "127.0.0.1 localhost n1 n2 $(hostname) $(hostname -s)" >"$CLUSTER/hosts"
mount --bind "$CLUSTER/hosts" /etc/hosts
echo "CgroupPlugin=cgroup/v1" >"$CLUSTER/cgroup.conf"

await() {
    for _ in {1..300}; do
        "$@" && return
        sleep 0.1
    done
    echo "the cluster did not come up" >&2
    tail "$CLUSTER"/*.log >&2
    exit 1
}
both_idle() { [[ $(timeout 2 sinfo --noheader --Node --format=%t | grep -cx idle) == 2 ]]; }

munged --foreground --socket "$CLUSTER/munge.sock" --key-file "$CLUSTER/key" --origin 127.0.0.1 \
    --pid-file "$CLUSTER/munge.pid" --seed-file "$CLUSTER/seed" &>"$CLUSTER/munge.log" &
await test -S "$CLUSTER/munge.sock"
slurmctld -D &>"$CLUSTER/controller.log" &
for node in n1 n2; do slurmd -D -N $node &>"$CLUSTER/$node.log" & done
await both_idle

# Not `exec`: this shell is process 1 here, and reaps what the jobs leave.
"$@" || exit
