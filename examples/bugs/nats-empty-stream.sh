#!/usr/bin/env bash
# With sync_interval: always, NATS 2.15 deletes the synced block of a replicated stream that has become empty, and does not
# sync the new block that records its last sequence. If a power cut loses that record on every server, each is behind its
# own Raft snapshot and waits for a leader to catch up from, so the stream never gets one.
# Needs nats-server (or its path in NATS) and strace. It uses the loopback ports 24221-24223 and 26221-26223.
set -eu
cd "$(mktemp -d)"
trap 'kill -9 $pids 2>/dev/null' EXIT

start_servers() {
  pids=
  for number in 1 2 3; do
    echo "server_name: s$number, listen: 127.0.0.1:2422$number
      jetstream { store_dir: s$number, sync_interval: always }
      cluster { name: c, listen: 127.0.0.1:2622$number
        routes: [nats://127.0.0.1:26221, nats://127.0.0.1:26222, nats://127.0.0.1:26223] }" >"s$number.conf"
    "${NATS:-nats-server}" --config "s$number.conf" >"s$number.log" 2>&1 &
    pids="$pids $!"
  done
}
# Sends one request in the client protocol, and prints the reply's first two lines.
send_request() {
  { printf 'CONNECT {"verbose":false}\r\nSUB reply 1\r\nPUB %s reply %s\r\n%s\r\n' "$1" "${#2}" "$2" >&3 &&
    timeout 2 grep -m1 -A1 '^MSG' <&3; } 3<>/dev/tcp/127.0.0.1/24221
}
repeat_until() { until send_request "$2" "${3:-}" 2>/dev/null | grep "$1"; do sleep 0.5; done; }

start_servers
repeat_until '"created"' '$JS.API.STREAM.CREATE.S' \
  '{"name":"S","subjects":["jobs"],"retention":"workqueue","num_replicas":3}' >/dev/null
# Each server takes a Raft snapshot when its log exceeds 8 MiB, as it also does every few minutes.
payload=$(head -c 675000 /dev/urandom | base64 -w 0)
for _ in $(seq 10); do repeat_until '"seq"' jobs "$payload" >/dev/null; done
repeat_until '"created"' '$JS.API.CONSUMER.CREATE.S.worker' \
  '{"stream_name":"S","config":{"durable_name":"worker","ack_policy":"explicit"}}' >/dev/null

strace -f -qq -y -o trace -e trace=pwrite64,fsync,fdatasync,unlinkat -e signal=none -p "${pids# }" &
sleep 1
for _ in $(seq 10); do
  send_request "$(repeat_until JS.ACK '$JS.API.CONSUMER.MSG.NEXT.S.worker' 1 | cut -d ' ' -f 4)" +ACK >/dev/null
done
sleep 1
kill -9 $pids
wait 2>/dev/null
echo "The system calls of s1 on the stream's blocks since the acknowledgements. None is a sync:"
sed -nE 's,^[0-9]+ +([a-z0-9]+)\(.*s1/jetstream/.G/streams/S/msgs/([0-9]+\.blk).*,\1 \2,p' trace | uniq -c

echo "The servers start again, without the data that they had not synced."
[ "${KEEP_DATA:-}" ] || truncate --size 0 s?/jetstream/\$G/streams/S/msgs/*.blk
start_servers
sleep 20
send_request jobs last || echo "After 20 s, a publish gets no reply."
tail -q -n 2 s?.log
