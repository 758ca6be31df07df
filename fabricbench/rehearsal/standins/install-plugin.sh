#!/bin/sh
# Stands in for the vendors' container_entry.sh: it stages a plugin and its profile.
set -eu
[ "$1" = install ] || exit 2
sleep "$(cat /.faults/installer-delay 2>/dev/null || echo 0)"
stage() {
    mkdir -p "/var/lib/$1/lib64" "/var/lib/$1/scripts"
    echo "$2" >"/var/lib/$1/lib64/libnccl-net.so"
}
stage tcpx GPUDirectTCPX_v7
stage tcpxo FasTrak
stage gib gIB
# Like the real one, it needs NCCL_LIB_DIR and overwrites NCCL_DEBUG.
echo ': "${NCCL_LIB_DIR:?}"; export NCCL_DEBUG=WARN NCCL_FASTRAK_IFNAME=eth1' >/var/lib/tcpxo/lib64/nccl-env-profile.sh
echo 'export NCCL_NET=gIB' >/var/lib/gib/scripts/set_nccl_env.sh
