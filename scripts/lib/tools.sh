# shellcheck shell=bash
# Finds or installs the programs that the scripts need. Source it, then call `need NAME...`.
# Keep to bash 3.2, which macOS ships.

# One row a tool; an empty cell means "none".
#   programs  any one of them will do
#   version   a regular expression that the program's --version must match
#   extras    exposed too, if they lie beside the program
# Debian's "-core" packages hold no service; mariadb-install-db needs the client's my_print_defaults.
TOOL_TABLE='
# name         | programs                   | version   | extras                    | conda-forge        | apt                                     | Homebrew
mysql          | mysqld                     | Ver 8\.4\.|                           | mysql-server=8.4.* |                                         | mysql@8.4
mariadb        | mariadbd                   |           |                           |                    | mariadb-server-core mariadb-client-core | mariadb
mysqldump      | mysqldump                  | Ver 8\.4\.|                           | mysql-client=8.4.* |                                         | mysql@8.4
mariadb-dump   | mariadb-dump               |           |                           |                    | mariadb-client                          | mariadb
redis          | redis-server valkey-server |           | redis-cli redis-benchmark | redis-server=8.*   | redis-server                            | redis
shellcheck     | shellcheck                 |           |                           | shellcheck         | shellcheck                              | shellcheck
docker-compose | docker-compose             |           |                           | docker-compose     | docker-compose                          | docker-compose
actionlint     | actionlint                 |           |                           | actionlint         |                                         | actionlint
jq             | jq                         |           |                           | jq                 | jq                                      | jq
sysbench       | sysbench                   |           |                           |                    | sysbench                                | sysbench
valgrind       | valgrind                   |           |                           |                    | valgrind                                |
nginx          | nginx                      |           |                           |                    | nginx-light                             | nginx
wrk            | wrk                        |           |                           |                    | wrk                                     | wrk
k6             | k6                         |           |                           | k6                 |                                         | k6
gnu-time       | time                       |           |                           | time               | time                                    |
luacheck       | luacheck                   |           |                           |                    | lua-check                               | luacheck
lua-types      | lua-language-server        |           |                           | lua-language-server|                                         | lua-language-server
node           | npm                        |           | node                      | nodejs=22.*        | nodejs npm                              | node
chromium       | chromium chromium-browser google-chrome | |                        |                    | chromium                                |
postgres       | postgres                   |           |                           |                    | postgresql                              | postgresql@17
pgbouncer      | pgbouncer                  |           |                           |                    | pgbouncer                               | pgbouncer
prometheus     | prometheus                 |           |                           | prometheus         | prometheus                              | prometheus
etcd           | etcd                        |           |                           | etcd=3.4.*         | etcd-server                             | etcd
zookeeper      | zkServer.sh zkServer       |           |                           |                    | zookeeper                               | zookeeper
mpi            | mpirun                     |           |                           |                    | openmpi-bin                             | open-mpi
kube-apiserver | kube-apiserver             |           |                           | kubernetes-server  |                                         |
kubectl        | kubectl                    |           |                           | kubernetes-client  |                                         | kubernetes-cli
python         | python3                    |           |                           | python=3.12.*      | python3-venv                            | python
javac          | javac                      |           |                           |                    | default-jdk-headless                    | openjdk
checkstyle     | checkstyle                 |           |                           |                    | checkstyle                              | checkstyle
grpcurl        | grpcurl                    |           |                           | grpcurl            |                                         | grpcurl
'

ROOT=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/../.." && pwd -P)
TOOLS_BIN=$ROOT/.tools/bin
# Distributions put servers in folders that an ordinary user's PATH leaves out.
export PATH="$TOOLS_BIN:$PATH:/usr/local/sbin:/usr/sbin:/sbin:/usr/libexec:/usr/local/mysql/bin"

# The status for "nothing here offers it", as opposed to 1 for "an install failed".
UNAVAILABLE=69

say() { printf '%s\n' "$*" >&2; }
die() { say "error: $*"; exit 1; }
have() { command -v "$1" >/dev/null 2>&1; }

need_cargo() {
    have cargo || PATH=$PATH:${CARGO_HOME:-${HOME:-}/.cargo}/bin
    have cargo || die "cargo was not found. Install Rust from https://rustup.rs"
}

tool_names() { awk '/^[a-z]/ { printf "%s%s", gap, $1; gap = " " }' <<<"$TOOL_TABLE"; }

# Prints a tool's row without its padding; fails if there is none.
tool_row() {
    awk -v name="$1" '/^[a-z]/ && $1 == name { gsub(/ *[|] */, "|"); print; found = 1 }
                      END { exit !found }' <<<"$TOOL_TABLE"
}

# need NAME...: puts each tool on PATH, or ends the script.
need() {
    local name
    for name; do
        tool_row "$name" >/dev/null || { say "error: no tool '$name'. Choose from: $(tool_names)"; exit 2; }
    done
    for name; do
        provide "$name" || give_up "$name"
    done
}

give_up() {
    say "error: could not get $1. Put it on PATH, or install micromamba and try again."
    say "Servers can also come from $ROOT/docker-compose.yml: see docs/guides/installing.md."
    exit 1
}

# provide NAME: puts the tool on PATH and sets TOOL_PATH to its program.
# Returns 0, $UNAVAILABLE, or 1 if an install was tried and failed.
provide() {
    local name programs version extras conda apt brew source result=$UNAVAILABLE
    IFS='|' read -r name programs version extras conda apt brew <<<"$(tool_row "$1")"

    for source in present conda apt brew; do
        case $source in
            present) locate_tool "$name" "$programs" "$version" "$brew" || continue ;;
            conda) install_with_conda "$name" "$conda" ;;
            apt) install_with_apt "$name" "$apt" ;;
            brew) install_with_brew "$name" "$brew" ;;
        esac >&2
        case $? in
            0) ;;
            "$UNAVAILABLE") continue ;;
            *) say "Installing $name with $source failed."; result=1; continue ;;
        esac
        if [ "$source" = present ] || locate_tool "$name" "$programs" "$version" "$brew"; then
            expose "$TOOL_PATH" "$extras"
            return
        fi
        say "$source installed $name, but no working program was found ($programs)."
        result=1
    done
    return "$result"
}

# locate_tool NAME PROGRAMS VERSION FORMULA: sets TOOL_PATH to the first program that fits.
locate_tool() {
    local folders folder program
    IFS=: read -r -a folders <<<"$PATH"
    folders+=("$ROOT/.tools/$1/bin" /usr/lib/postgresql/*/bin /usr/share/zookeeper/bin)
    if [ -n "$4" ]; then
        # Homebrew leaves versioned formulae off PATH.
        for folder in "${HOMEBREW_PREFIX:-/opt/homebrew}" /usr/local /home/linuxbrew/.linuxbrew; do
            folders+=("$folder/opt/$4/bin")
        done
    fi
    for folder in "${folders[@]}"; do
        # Our own links would hide a program that was installed since.
        [[ $folder == /* && ! $folder -ef $TOOLS_BIN ]] || continue
        for program in $2; do
            TOOL_PATH=$folder/$program
            [[ -f $TOOL_PATH && -x $TOOL_PATH ]] || continue
            # The name is not enough: MariaDB ships a mysqld too.
            if [[ -z $3 || $("$TOOL_PATH" --version 2>/dev/null) =~ $3 ]]; then return 0; fi
        done
    done
    TOOL_PATH=
    return 1
}

# expose PROGRAM EXTRAS: links only these, as a conda folder also holds its own openssl and more.
expose() {
    local program target
    mkdir -p "$TOOLS_BIN" || return 1
    for program in "${1##*/}" $2; do
        target=${1%/*}/$program
        if [[ -x $target && ! $target -ef $TOOLS_BIN/$program ]]; then
            ln -sf "$target" "$TOOLS_BIN/$program" || return 1
        fi
    done
    hash -r
}

install_with_conda() {
    local manager prefix=$ROOT/.tools/$1
    [ -n "$2" ] || return "$UNAVAILABLE"
    # A shell that was set up for these may know them only through the variables.
    for manager in micromamba mamba conda "${MAMBA_EXE:-}" "${CONDA_EXE:-}"; do
        have "$manager" || continue
        say "Installing $2 from conda-forge into $prefix"
        rm -rf "$prefix"
        # shellcheck disable=SC2086 # the cell is a list
        (set -f; "$manager" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge $2) && return 0
        rm -rf "$prefix"
        return 1
    done
    return "$UNAVAILABLE"
}

install_with_apt() {
    local command=(bash "$ROOT/scripts/lib/apt-install.sh")
    if [ -z "$2" ] || ! have apt-get; then return "$UNAVAILABLE"; fi
    if [ "$EUID" -ne 0 ]; then
        have sudo || { say "apt has $1, but installing it needs root or sudo."; return "$UNAVAILABLE"; }
        command=(sudo "${command[@]}")
    fi
    say "Installing with apt, as root, starting no service: $2"
    # shellcheck disable=SC2086 # the cell is a list
    "${command[@]}" $2
}

install_with_brew() {
    # Homebrew refuses to run as root.
    if [ -z "$2" ] || [ "$EUID" -eq 0 ] || ! have brew; then return "$UNAVAILABLE"; fi
    say "Installing with Homebrew, starting no service: $2"
    HOMEBREW_PREFIX=$(brew --prefix) && brew install "$2"
}
