#!/bin/sh
# Usage: initialise-once.sh TEMPLATES PROGRAM [ARGUMENT...]
# Runs a SQL server's PROGRAM. A call that would make a data folder copies the one that an earlier call
# with the same options made, which is kept in TEMPLATES.
set -eu
templates=$1
program=$2
shift 2

initialises=false
case ${program##*/} in initdb | *install?db) initialises=true ;; esac
options=
previous=
for argument; do
    case $previous:$argument in
        -D:*) data=$argument ;;
        *:--datadir=*) data=${argument#*=} ;;
        *:--tmpdir=*) ;;
        *) options="$options $argument" ;;
    esac
    [ "$argument" != --initialize-insecure ] || initialises=true
    previous=$argument
done
$initialises || exec "$program" "$@"

template=$templates/$(printf %s "$options" | cksum | tr ' ' -)
if [ -e "$template" ]; then
    cp -Rp "$template/data" "$data"
    if [ "${program##*/}" = initdb ]; then
        echo "ALTER ROLE postgres PASSWORD '$(cat password)'" |
            "${program%/*}/postgres" --single -F -c exit_on_error=on -D "$data" postgres
    fi
else
    "$program" "$@"
    made=$(mktemp -d "$templates/made.XXXXXX")
    cp -Rp "$data" "$made/data"
    # A replica must not have its source's UUID.
    rm -f "$made/data/auto.cnf"
    # The link appears whole or not at all, and the first call to finish wins.
    ln -sn "$made" "$template" || rm -rf "$made"
fi
