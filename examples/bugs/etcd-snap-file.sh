#!/usr/bin/env bash
# etcd does not sync member/snap after it creates the .snap file of a snapshot that it has received. If a power cut
# loses that directory entry, the member never starts again: "wal: slice bounds out of range".
# Needs etcd (or its path in ETCD), etcdctl and strace. It uses the loopback ports 23791-23793 and 23801-23803.
set -eu
cd "$(mktemp -d)"
export ETCDCTL_API=3 ETCDCTL_ENDPOINTS=127.0.0.1:23791,127.0.0.1:23792
trap 'kill -9 $(cat ./*.pid) 2>/dev/null' EXIT

start_member() {
  local client=http://127.0.0.1:2379$1 peer=http://127.0.0.1:2380$1
  "${ETCD:-etcd}" --name "m$1" --data-dir "m$1" --snapshot-count 20 \
    --listen-client-urls "$client" --advertise-client-urls "$client" \
    --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer" \
    --initial-cluster m1=http://127.0.0.1:23801,m2=http://127.0.0.1:23802,m3=http://127.0.0.1:23803 >"m$1.log" 2>&1 &
  echo $! >"m$1.pid"
}
kill_member() {
  kill -9 "$(cat "m$1.pid")"
  wait "$(cat "m$1.pid")" 2>/dev/null || rm "m$1.pid"
}
put_keys() { for key in $(seq "$1"); do until etcdctl put "$key" value >/dev/null 2>&1; do sleep 0.2; done; done; }
wait_for_m3() { until ETCDCTL_ENDPOINTS=127.0.0.1:23793 etcdctl get 1 >/dev/null 2>&1; do sleep 0.2; done; }

for member in 1 2 3; do start_member $member; done
put_keys 1
wait_for_m3
kill_member 3
put_keys 45
# After a restart, a member's log in memory begins at its last snapshot. A lag of over 5,000 entries has the same effect.
for member in 1 2; do kill_member $member; done
start_member 3
strace -f -qq -y -o m3.trace -e trace=openat,fsync,fdatasync -e signal=none -p "$(cat m3.pid)" &
for member in 1 2; do start_member $member; done
wait_for_m3
put_keys 2
kill_member 3

echo "The system calls of m3 on member/snap and its .snap files. The directory is not synced after the file is created:"
grep -E '\.snap", O_WRONLY|sync\([0-9]+<[^>]*(\.snap|/snap)>' m3.trace
echo "m3 starts again, without the directory entry that it never synced:"
rm -v m3/member/snap/*.snap
start_member 3
timeout 10 tail --pid "$(cat m3.pid)" -f /dev/null || echo "m3 is still running"
grep -oE '"level":"(fatal|panic)".{0,200}' m3.log
