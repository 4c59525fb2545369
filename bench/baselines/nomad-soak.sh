#!/bin/bash
# The soak that an operator would write: ten jobs, kill the leader, list once. It prints the number verified.
# Arguments: the job file, the control command, and the servers' HTTP addresses.
set -eu
job=$(<"$1") control=$2
shift 2
servers=("$@")
acked=()
pause() { sleep 0.1; ((SECONDS < 120)); }

for round in 1 2 3 4 5; do
  for n in {1..10}; do
    nomad job run -detach - <<<"${job//NAME/bash-$round-$n}" >/dev/null && acked+=("bash-$round-$n")
  done
  leader=$(nomad server members | awk '$5 == "true" { print substr($1, 6, 1) }')
  export NOMAD_ADDR=http://${servers[leader % 3]}
  $control kill "$leader"
  until listed=$(nomad job status 2>/dev/null); do pause; done
  for name in "${acked[@]}"; do [[ $listed == *"$name "* ]]; done
  $control start "$leader"
  until NOMAD_ADDR=http://${servers[leader - 1]} nomad operator raft list-peers >/dev/null 2>&1; do pause; done
done
echo "${#acked[@]}"
