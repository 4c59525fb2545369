#!/bin/sh
# An exec: adapter, which here wraps etcdctl. To wrap another client, change the etcdctl lines.
#
#   ETCDCTL_ENDPOINTS=http://HOST:PORT,… xce_test --masters exec:examples/etcdctl-adapter.sh
set -eu
prefix="xce-adapter/$XCE_SCOPE/"

# Prints a numeric field of $status. The JSON names are the same in etcdctl 3.4 to 3.6; the table's columns are not.
get_field() { printf '%s\n' "$status" | sed -n "s/.*\"$1\":\([0-9]*\).*/\1/p"; }

# A member has a role only if it reports no alarm and serves a linearizable read, which takes a quorum.
get_role() {
  client="env -u ETCDCTL_ENDPOINTS etcdctl --endpoints=$1 --dial-timeout=1s --command-timeout=1s"
  if ! status=$($client endpoint status --write-out=json); then echo down
  elif [ "${status#*'"errors":["'}" != "$status" ] || ! $client get "$prefix" >/dev/null; then echo starting
  elif [ "$(get_field member_id)" = "$(get_field leader)" ]; then echo primary
  else echo follower
  fi
}

case $1 in
  submit)
    etcdctl put "$prefix$2" true >/dev/null
    echo "$2"
    ;;
  list)
    # The keys are fetched first. In a pipeline, a failure of etcdctl would be ignored and print "end 0".
    keys=$(etcdctl get --prefix --keys-only "$prefix")
    printf '%s\n' "$keys" | awk -F/ 'NF { print $3; count++ } END { print "end", count + 0 }'
    ;;
  members)
    # The queries run concurrently, so that dead members cost one second in total; sort restores their order.
    row=0
    for endpoint in $(echo "$ETCDCTL_ENDPOINTS" | tr , ' '); do
      row=$((row + 1))
      echo "$row ${endpoint#*://} $(get_role "$endpoint")" &
    done | sort -n | cut -d' ' -f2-
    ;;
  purge)
    etcdctl del --prefix "$prefix" >/dev/null
    ;;
  *)
    echo "usage: $0 submit ID | list | members | purge" >&2
    exit 2
    ;;
esac
