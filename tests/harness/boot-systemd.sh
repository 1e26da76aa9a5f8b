#!/bin/sh
# boot-systemd.sh DIR [PATH...]: boot real systemd as PID 1 on a throwaway root. It needs root.
# It has the host's /usr under an overlay, DIR as /lab, each PATH read-only at its own place, and
# no units but those in DIR/units. Its pid appears in DIR/pid. End it by killing this script.
set -eu
dir=$1
if [ $$ != 1 ]; then
  cgroup=$(findmnt -nfo TARGET -t cgroup2)$(sed -n 's/^0:://p' /proc/self/cgroup)/cortexfs-test-$$
  mkdir "$cgroup"
  trap 'echo 1 >"$cgroup/cgroup.kill"
    while grep -q "populated 1" "$cgroup/cgroup.events"; do sleep .02; done
    find "$cgroup" -depth -type d -delete' EXIT
  trap exit TERM INT HUP
  sh -c 'echo $$ >"$0/cgroup.procs"; exec "$@"' "$cgroup" setpriv --pdeathsig KILL \
    unshare --cgroup --pid --mount --net --uts --ipc --fork --kill-child --propagation private \
    sh "$0" "$@" &
  wait $!
  exit
fi
shift
read -r host_pid _ </proc/self/stat # This is still the host's /proc.
umask 022
mkdir "$dir/root"
mount -t tmpfs -o mode=755 lab "$dir/root"
cd "$dir/root"
mkdir -p usr etc/systemd/system proc sys dev run tmp var/tmp var/lib var/log home root lab old .up .work
chmod 1777 tmp var/tmp && chmod 711 root # A PATH may be in /root, and every user must reach it.
for name in bin sbin lib lib64; do ln -s usr/$name $name; done
mount -t overlay -o lowerdir=/usr,upperdir=.up,workdir=.work overlay usr
for name in system user system-generators user-generators user-environment-generators; do
  mount -t tmpfs -o mode=755 none usr/lib/systemd/$name
done
mount --bind "$dir" lab
for path; do mkdir -p ".$path" && mount --bind -o ro "$path" ".$path"; done
mount -t proc proc proc
for name in sys sysrq-trigger; do [ ! -e proc/$name ] || mount --bind -o ro proc/$name proc/$name; done
# bwrap without root may mount a /proc only while a whole one is mounted somewhere.
mkdir -m 700 .whole && mkdir .whole/proc && mount -t proc proc .whole/proc
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t tmpfs -o mode=755 run run
mount -t tmpfs -o mode=755 dev dev
for node in 'null 1 3' 'zero 1 5' 'full 1 7' 'random 1 8' 'urandom 1 9' 'tty 5 0' 'fuse 10 229'; do
  # shellcheck disable=SC2086
  mknod -m 666 "dev/${node%% *}" c ${node#* }
done
mkdir dev/pts && mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
touch "$dir/console.log" dev/console && mount --bind "$dir/console.log" dev/console
cp -aL /etc/os-release /etc/ld.so.cache etc/ && cp -a /etc/alternatives etc/
printf '%s\n' root:x:0:0::/root:/bin/sh nobody:x:65534:65534::/:/bin/false >etc/passwd
printf '%s\n' root:x:0: nogroup:x:65534: team:x:2000:alice,bob ops:x:2001:alice >etc/group
for user in alice:1001 bob:1002; do
  echo "${user%:*}:x:${user#*:}:${user#*:}::/home/${user%:*}:/bin/sh" >>etc/passwd
  echo "${user%:*}:x:${user#*:}:" >>etc/group
  install -d -m 700 -o "${user#*:}" -g "${user#*:}" "home/${user%:*}" "home/${user%:*}/work"
done
printf 'passwd: files\ngroup: files\nhosts: files\n' >etc/nsswitch.conf
echo '127.0.0.1 localhost' >etc/hosts
ln -s ../proc/self/mounts etc/mtab
tr -d - </proc/sys/kernel/random/uuid >etc/machine-id
units=usr/lib/systemd/system
cp -r "$dir/units/." $units
for name in sysinit basic sockets paths timers shutdown umount local-fs multi-user default; do
  printf '[Unit]\nDefaultDependencies=no\n' >$units/$name.target
  printf '[Unit]\nDefaultDependencies=no\n' >usr/lib/systemd/user/$name.target
done
printf '[Manager]\nDefaultStandardOutput=inherit\nDefaultTimeoutStopSec=5\n' >etc/systemd/system.conf
install -m 666 /dev/null "$dir/services.log"
for folder in $units usr/lib/systemd/user; do
  mkdir -p "$folder"/service.d
  printf '[Service]\nStandardOutput=append:/lab/services.log\n' >"$folder"/service.d/log.conf
done
pivot_root . old
cd /
umount -nl /old
mount --make-rshared / # This is safe only now that the host's tree is detached.
echo "$host_pid" >/lab/pid
exec setpriv --bounding-set -sys_module,-sys_time,-sys_rawio,-sys_boot,-syslog,-audit_control,-wake_alarm \
  env -i container=lab PATH=/usr/bin:/usr/sbin /usr/lib/systemd/systemd \
  --unit=multi-user.target --log-target=console --show-status=no --log-color=no
