#!/bin/sh
# Runs a command as a pod would: as PID 1, as the given user in group 0, with a read-only root and one
# scratch volume. buildah's chroot isolation offers neither the PID namespace nor the read-only root.
#
#   unshare --pid --fork --mount run_container.sh ROOT SCRATCH UID FOLDER [NAME=VALUE...] COMMAND...
set -eu
root=$1 scratch=$2 uid=$3 folder=$4
shift 4

mount --bind "$root" "$root"
mount -o remount,bind,ro "$root"
mount --bind "$scratch" "$root/tmp"
mount -t proc proc "$root/proc"
mount --rbind /dev "$root/dev"
exec chroot --userspec="$uid:0" --groups=0 "$root" env --chdir="$folder" -i "$@"
