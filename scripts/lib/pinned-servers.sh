# shellcheck shell=bash
# Throw-away servers on one core, for clients on another. Source measure.sh first.

export CLIENT_CORE=${CLIENT_CORE:-0} SERVER_CORE=${SERVER_CORE:-1}

# start_pinned NAME READY_TEXT COMMAND...: waits until the server's log holds that text.
start_pinned() {
    local log=$SCRATCH/$1.log
    taskset -c "$SERVER_CORE" "${@:3}" >"$log" 2>&1 &
    STARTED+=("$!")
    disown
    until grep -qs "$2" "$log"; do
        kill -0 "$!" 2>/dev/null || die "$1 did not start: $(cat "$log")"
        sleep 0.1
    done
}

# Sets PORT to the one that the system gave it.
start_lock_server() {
    start_pinned "$1" "Listening on" "$LOCKBENCH" serve --listen 127.0.0.1:0 --state "$SCRATCH/$1.state"
    PORT=$(sed -n 's/^Listening on .*://p' "$SCRATCH/$1.log")
}

find_free_port() {
    start_lock_server "port-$1"
    kill "$!"
    while kill -0 "$!" 2>/dev/null; do sleep 0.1; done
    unset "STARTED[$((${#STARTED[@]} - 1))]"
}

# The CPU time that a process has used, in clock ticks.
ticks_of() { awk '{ print $14 + $15 }' "/proc/$1/stat"; }

# Sets NGINX_PORT. It answers every request with a 0.
start_pinned_nginx() {
    find_free_port nginx && NGINX_PORT=$PORT
    local kind paths=
    for kind in client_body proxy fastcgi uwsgi scgi; do paths+="${kind}_temp_path $SCRATCH/$kind; "; done
    echo "daemon off; master_process off; pid $SCRATCH/nginx.pid; error_log stderr notice; events {}
        http { $paths access_log off; keepalive_requests 100000000; server { listen 127.0.0.1:$NGINX_PORT; return 200 0; } }" >"$SCRATCH/nginx.conf"
    start_pinned nginx "getrlimit" nginx -e stderr -c "$SCRATCH/nginx.conf"
}

# Sets MYSQL_PORT, REDIS_PORT and URLS. MySQL does not flush at commits, or the disk would be all
# that is measured.
start_pinned_servers() {
    local mysqld=(mysqld --no-defaults "--datadir=$SCRATCH/mysql" "--user=$(id -un)")
    "${mysqld[@]}" --initialize-insecure >"$SCRATCH/log" 2>&1 || die "$(cat "$SCRATCH/log")"
    echo "CREATE DATABASE peers;" >"$SCRATCH/init.sql"
    find_free_port mysql && MYSQL_PORT=$PORT
    start_pinned mysql "ready for connections" "${mysqld[@]}" --port="$MYSQL_PORT" --bind-address=127.0.0.1 --socket=socket \
        --mysqlx=OFF --skip-log-bin --innodb-flush-log-at-trx-commit=2 --init-file="$SCRATCH/init.sql"
    find_free_port redis && REDIS_PORT=$PORT
    start_pinned redis "Ready to accept" redis-server --port "$REDIS_PORT" --bind 127.0.0.1 --dir "$SCRATCH" --save ''
    export REDIS_SERVER=$!
    start_lock_server grpc && export LOCK_SERVER=$!
    # shellcheck disable=SC2034 # for the script that sources this
    URLS=(--mysql "mysql://root@127.0.0.1:$MYSQL_PORT/peers" --redis "redis://127.0.0.1:$REDIS_PORT" --grpc "http://127.0.0.1:$PORT")
}

# Sets POSTGRES_BIN and POSTGRES_URL, and makes the table that sysbench.lua makes on MySQL.
start_pinned_postgres() {
    local folder=$SCRATCH/postgres owner=(env) password
    password=$(od -An -N12 -tx1 /dev/urandom | tr -d ' ')
    POSTGRES_BIN=$(dirname -- "$(readlink -f "$(command -v postgres)")")
    mkdir -m 700 "$folder"
    echo "$password" >"$folder/password"
    # It refuses to run as root.
    if [ "$EUID" = 0 ]; then
        owner=(setpriv --reuid=nobody "--regid=$(id -g nobody)" --clear-groups env)
        chmod 711 "$SCRATCH"
        chown -R nobody "$folder"
    fi
    "${owner[@]}" -C "$folder" "$POSTGRES_BIN/initdb" -D data --username=postgres --auth=password --pwfile=password --no-sync \
        --no-locale --encoding=UTF8 >"$SCRATCH/log" 2>&1 || die "$(cat "$SCRATCH/log")"
    find_free_port postgres
    start_pinned postgres "ready to accept" "${owner[@]}" -C "$folder" "$POSTGRES_BIN/postgres" -D data -h 127.0.0.1 -k '' -p "$PORT" \
        -N 200 --fsync=off
    # SIGKILL would leave its shared memory behind.
    POSTGRES_SERVER=$!
    trap 'kill -QUIT "$POSTGRES_SERVER" && sleep 1 || true; tidy_up' EXIT
    POSTGRES_URL="postgres://postgres:$password@127.0.0.1:$PORT/postgres?sslmode=disable"
    URLS+=(--postgres "$POSTGRES_URL" --yes)
    "$POSTGRES_BIN/psql" --quiet --no-psqlrc "$POSTGRES_URL" \
        -c "CREATE TABLE peer (id BIGINT PRIMARY KEY, value BIGINT NOT NULL, version BIGINT NOT NULL, fence BIGINT NOT NULL)" \
        -c "INSERT INTO peer SELECT n, 0, 0, 0 FROM generate_series(0, 9999) AS n" -c "VACUUM ANALYZE peer"
}
