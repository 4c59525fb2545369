#!/bin/sh
# The control command of one Redis whose disk is an ext4 image. It shares no code with the FUSE file system.
# It needs private mount, network and pid namespaces, which also remove what it leaves.
set -e

# A journal commit during the copy would tear it, so only fsync may cause one.
mount_image() { mount -o loop,commit=600 image disk; }

case $1 in
setup)
  ip link set lo up
  mkdir disk
  touch image
  mkfs.ext4 -q -b 4096 -E lazy_itable_init=0 image 64M
  mount_image
  "$0" start
  sync --file-system disk
  echo "sentinel monitor mymaster 127.0.0.1 6379 1" >sentinel.conf
  redis-server sentinel.conf --sentinel --daemonize yes --pidfile "$PWD/sentinel.pid"
  ;;
start)
  redis-server --dir disk --appendonly yes --appendfsync "$APPENDFSYNC" --daemonize yes --pidfile "$PWD/redis.pid"
  until [ "$(redis-cli ping 2>&1)" = PONG ]; do sleep 0.05; done
  ;;
kill)
  pid=$(cat redis.pid)
  kill -KILL "$pid"
  while [ -e "/proc/$pid/cwd" ]; do sleep 0.01; done
  ;;
power-cut)
  "$0" kill
  # The image has what was synced. The rest is only in the page cache of the mount.
  cp --sparse=always image image.cut
  umount --lazy disk
  mv image.cut image
  mount_image
  ;;
*) exit 1 ;;
esac
