#!/bin/bash
# slurm-control.sh NODES: the first process in slurm.sh's namespaces, with which all the others end.
#
# Slurm's programs look for each other and for their plugins under /usr, so the unpacked packages are laid over it,
# in this mount namespace alone. Each node has its own network and name. The users alice and bob exist only here.
HERE=$(dirname "$0")
source "$HERE/common.sh"

nodes=$1
(($$ == 1)) || die "$0 is for slurm.sh to run"
trap 'touch "$STATE/failed"' EXIT
read -r outer_pid _ </proc/self/stat
# The path begins with the set that fetch.sh has unpacked.
packages=$(realpath "${PATH%%:*}/../debian")
export PATH=${PATH#*:}
umask 022

mount -n -t tmpfs -o mode=755 tmpfs /run
mount -t proc proc /proc
mount -t tmpfs -o size=4g tmpfs /dev/shm
mkdir -p /run/{munge,slurm,home,over/{bin,sbin,etc/slurm}} "$STATE/home"
mount --bind "$STATE/home" /run/home

# overlay FOLDER LAYER...: the first layer is on top.
overlay() {
  local layer layers=
  for layer in "${@:2}"; do [[ ! -d $layer ]] || layers+=$layer:; done
  mount -t overlay -o "lowerdir=$layers$1" overlay "$1"
}

# Debian makes these links as it installs.
for path in "$packages"/usr/{bin,sbin}/*-wlm; do
  name=${path##*/} folder=${path%/*}
  ln -s "$name" "/run/over/${folder##*/}/${name%-wlm}"
done

etc=/run/over/etc
cp /etc/{passwd,group} "$etc"
printf '127.0.0.1 localhost\n10.201.0.1 login\n' >"$etc/hosts"
for ((n = 0; n < nodes; n++)); do echo "10.201.0.1$n node$n"; done >>"$etc/hosts"
id=61000
for user in alice bob; do
  echo "$user:x:$((++id)):$id::/run/home/$user:/bin/sh" >>"$etc/passwd"
  echo "$user:x:$id:" >>"$etc/group"
  install -d -o "$id" -g "$id" "/run/home/$user"
done
cat >"$etc/slurm/slurm.conf" <<END
ClusterName=test
SlurmctldHost=login
SlurmUser=root
AuthInfo=cred_expire=10
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
TopologyPlugin=topology/tree
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
MessageTimeout=30
MailProg=/bin/true
StateSaveLocation=/run/slurm
SlurmdSpoolDir=/run/slurm/%n
SlurmdPidFile=/run/slurm/%n.pid
NodeName=node[0-$((nodes - 1))] CPUs=32
PartitionName=all Nodes=ALL Default=YES DefaultTime=5
END
cat >"$etc/slurm/topology.conf" <<END
SwitchName=leaf0 Nodes=node[0-$((nodes / 2 - 1))]
SwitchName=leaf1 Nodes=node[$((nodes / 2))-$((nodes - 1))]
SwitchName=spine Switches=leaf[0-1]
END
# Nothing here uses cgroups, but version 2 would ask systemd for some.
echo CgroupPlugin=cgroup/v1 >"$etc/slurm/cgroup.conf"
overlay /etc "$etc" "$packages/etc"
for folder in bin sbin lib share; do
  overlay "/usr/$folder" "/run/over/$folder" "$packages/usr/$folder" "$packages/$folder"
done

echo login >/proc/sys/kernel/hostname
ip link set lo up
ip link add bridge up type bridge
ip address add 10.201.0.1/24 dev bridge

mungekey --create --keyfile /run/munge/key
start munged munged --foreground --force --key-file /run/munge/key --seed-file /run/munge/seed
await munged munge --no-input
start slurmctld slurmctld -D
for ((n = 0; n < nodes; n++)); do
  mkdir "/run/slurm/node$n"
  ip netns add "node$n"
  ip link add "node$n" up master bridge type veth peer name eth0 netns "node$n"
  ip -netns "node$n" -batch - <<<"link set lo up
link set eth0 up
address add 10.201.0.1$n/24 dev eth0"
  start "node$n" ip netns exec "node$n" unshare --uts sh -c "echo node$n >/proc/sys/kernel/hostname && exec slurmd -D"
done

are_idle() { [[ $(sinfo --noheader --format '%D %t') == "$nodes idle" ]]; }
await "the nodes to be idle" are_idle
echo "$outer_pid" >"$STATE/pid.new" && mv "$STATE/pid.new" "$STATE/pid"
wait
