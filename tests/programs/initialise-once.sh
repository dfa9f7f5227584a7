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

# A test may kill a server but never the machine, so nothing need reach the disk. The sizes are of memory
# and files that would take longer to clear than most tests take to run.
case ${program##*/} in mysqld | mariadbd)
    set -- "$@" --innodb-flush-method=nosync --innodb-log-buffer-size=4M \
        --loose-innodb-redo-log-capacity=16M --loose-innodb-log-writer-threads=OFF \
        --loose-performance-schema-error-size=0 --loose-performance-schema-digests-size=200 \
        --loose-performance-schema-events-statements-history-long-size=0 \
        --loose-performance-schema-events-transactions-history-long-size=0
    ;;
esac
case ${program##*/} in mariadbd | *install?db) set -- "$@" --innodb-log-file-size=16M ;; esac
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
