#!/usr/bin/env bash
# Installs Debian packages, as root, so that none starts a service now or at the next boot.
# Exits 69 if they cannot be had without removing something.
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 LC_ALL=C

policy=/usr/sbin/policy-rc.d
saved=$policy.before-lockbench
mark='# Written by lockbench for the length of one install.'
install=(apt-get install --yes -qq --no-install-recommends -o DPkg::Lock::Timeout=300 -o Dpkg::Use-Pty=0)

exists() { [ -e "$1" ] || [ -L "$1" ]; }

restore_policy() {
    if grep -qsxF "$mark" "$policy"; then rm "$policy"; fi
    if exists "$saved"; then mv "$saved" "$policy"; fi
}

# A package enables its service even when the policy keeps it from starting.
disable_services() {
    local package file
    for package in $added; do
        for file in $(dpkg-query --listfiles "$package" 2>/dev/null); do
            case $file in
                /etc/init.d/?*) update-rc.d "${file##*/}" disable ;;
                */systemd/system/*[!@].service | */systemd/system/*[!@].socket)
                    if command -v systemctl >/dev/null; then systemctl --quiet disable "${file##*/}"; fi
                    ;;
            esac || echo "warning: could not disable ${file##*/}; it may start at the next boot." >&2
        done
    done
}

# Two installs at once would each save the other's policy.
exec 9</usr/sbin
flock 9
# In case an earlier install was killed.
restore_policy

apt-get update -qq || echo "warning: apt-get update failed; using the package lists already here." >&2
plan=$("${install[@]}" --simulate "$@")
removed=$(awk '$1 == "Remv" { printf " %s", $2 }' <<<"$plan")
if [ -n "$removed" ]; then
    echo "Not installing $*: apt would remove$removed." >&2
    exit 69
fi
# An upgrade shows its old version in brackets, and its service is not ours to disable.
added=$(awk '$1 == "Inst" && $3 !~ /^\[/ { printf " %s", $2 }' <<<"$plan")
echo "New packages:${added:- none}"

trap 'restore_policy; disable_services' EXIT
trap 'exit 130' HUP INT TERM
if exists "$policy"; then mv "$policy" "$saved"; fi
printf '%s\n' '#!/bin/sh' "$mark" 'exit 101' >"$policy"
chmod 755 "$policy"

"${install[@]}" --no-remove "$@" 9<&-
