#!/usr/bin/env bash
# Force-expires the shop's front page under load, and counts the resulting queries in PostgreSQL.
set -euo pipefail

print_usage() {
    cat <<'END'
usage: load-test.sh

Starts a temporary PostgreSQL and the shop on 127.0.0.1, drives them with wrk, and removes both.
It takes about 110 seconds after the build. It fails unless the attribute makes one query for each
expiry and the plain TTL cache makes at least one for every two connections, and the list
endpoint makes a tenth as many with a batch function as with a single-key function.

Needs cargo, curl, wrk and the PostgreSQL server with pg_stat_statements
(Debian, Ubuntu: apt-get install curl wrk postgresql). PostgreSQL refuses to run as root, so
under root it runs as the user postgres, or else nobody.

Environment:
  CONNECTIONS  wrk's connections, 2 to 1000 (default 256)
  ROUNDS       expiries for each variant, 1 to 20 (default 3)
  SHOP         a shop binary to use in place of building one
  PG_BIN       the full path of the directory of initdb, pg_ctl and psql, if it is not found
END
}

fail() {
    echo "load-test.sh: $*" >&2
    exit 1
}

check_range() {
    if ! [[ ${!1} =~ ^[1-9][0-9]{0,3}$ ]] || ((${!1} < $2 || ${!1} > $3)); then
        fail "$1 must be a number from $2 to $3"
    fi
}

contains_postgres() {
    [[ $1 == /* && -x $1/initdb && -x $1/pg_ctl && -x $1/psql ]]
}

find_postgres() {
    local directory
    for directory in "$(pg_config --bindir 2>/dev/null || true)" \
        "$(dirname "$(command -v initdb || true)")" /usr/lib/postgresql/*/bin /usr/pgsql-*/bin; do
        if contains_postgres "$directory"; then
            echo "$directory"
            return
        fi
    done
}

check_tools() {
    local tool
    PG_BIN=${PG_BIN:-$(find_postgres)}
    contains_postgres "$PG_BIN" || fail "needs the PostgreSQL server; install it, or set PG_BIN"
    for tool in curl wrk "${SHOP:-cargo}"; do
        command -v "$tool" >/dev/null || fail "needs $tool; see --help"
    done
}

build_shop() {
    cargo build --release --example shop --message-format json-render-diagnostics \
        --manifest-path "$(dirname "$0")/Cargo.toml" |
        sed -n 's/.*"executable":"\([^"]*\)".*/\1/p'
}

# Runs one of the server's programs, from a directory that its user can enter.
run_postgres_tool() {
    local command=("$PG_BIN/$1" "${@:2}")
    if ((EUID == 0)); then
        command=(runuser -u "$owner" -- "${command[@]}")
    fi
    (cd "$work_directory" && "${command[@]}")
}

run_sql() {
    "$PG_BIN/psql" "$database_url" --no-psqlrc -qtA -v ON_ERROR_STOP=1 -c "$1"
}

send_request() {
    curl --silent --fail --noproxy '*' --max-time 60 --output /dev/null "$@"
}

# Waits up to a minute for a command to succeed.
wait_until() {
    local deadline=$((SECONDS + 60))
    until "${@:2}"; do
        ((SECONDS < deadline)) || fail "timed out waiting for $1"
        sleep 0.1
    done
}

clean_up() {
    local pid
    for pid in $(jobs -p); do
        kill -KILL "$pid" 2>/dev/null || true
        wait "$pid" 2>/dev/null || true
    done
    if [[ -f $work_directory/data/postmaster.pid ]]; then
        run_postgres_tool pg_ctl stop -D data --mode immediate >/dev/null || true
    fi
    rm -rf "$work_directory"
}

start_postgres() {
    local port
    # Other users of the machine can reach a loopback port too, so the server asks for a password.
    PGPASSWORD=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
    export PGPASSWORD
    echo "$PGPASSWORD" >"$work_directory/password"
    if ((EUID == 0)); then
        owner=$(id -un postgres 2>/dev/null || echo nobody)
        chown -R "$owner" "$work_directory"
    fi
    run_postgres_tool initdb -D data --username shop --pwfile password --auth scram-sha-256 \
        --no-locale --encoding UTF8 --no-sync >/dev/null

    # Without parallel workers, one query is one process, whatever the number of cores.
    cat >>"$work_directory/data/postgresql.conf" <<'END'
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
shared_preload_libraries = 'pg_stat_statements'
max_parallel_workers_per_gather = 0
fsync = off
END
    for _ in 1 2 3 4 5; do
        port=$((20000 + RANDOM % 10000))
        if run_postgres_tool pg_ctl start -D data --log postgres.log -o "-p $port" &>/dev/null; then
            database_url="postgres://shop@127.0.0.1:$port/postgres?sslmode=disable"
            run_sql 'CREATE EXTENSION pg_stat_statements'
            return
        fi
    done
    fail "PostgreSQL did not start: $(tail -n 5 "$work_directory/postgres.log")"
}

is_shop_ready() {
    kill -0 "$shop_pid" 2>/dev/null || fail "the shop stopped: $(cat "$work_directory/shop.log")"
    url=$(sed -n 's/^listening on //p' "$work_directory/shop.log")
    [[ -n $url ]] && send_request "$url/ready"
}

start_shop() {
    : >"$work_directory/shop.log"
    env -i TMPDIR="$work_directory" DATABASE_URL="$database_url" PGPASSWORD="$PGPASSWORD" \
        "$SHOP" --port 0 --ttl "$1" >>"$work_directory/shop.log" 2>&1 &
    shop_pid=$!
    wait_until "the shop" is_shop_ready
    run_sql 'VACUUM ANALYZE'
}

is_database_idle() {
    [[ $(run_sql "SELECT count(*) FROM pg_stat_activity
              WHERE state = 'active' AND backend_type = 'client backend'") == 1 ]]
}

# One wrk run of at least eight seconds, with an expiry after the first. Sets `queries`, and prints
# a row.
measure_round() {
    local name=$1 path=$2 action=$3 wrk_pid
    send_request "$url$path" || fail "cannot warm $path"
    run_sql 'SELECT pg_stat_statements_reset()' >/dev/null

    wrk --threads 1 --connections "$CONNECTIONS" --duration 80s --timeout 60s \
        --script "$work_directory/summary.lua" "$url$path" >"$work_directory/wrk.log" &
    wrk_pid=$!
    sleep 1
    if [[ $action != nothing ]]; then
        send_request -X POST "$url/compare/$action" || fail "cannot $action the front page"
    fi
    sleep 7
    # Closing a connection cancels its queued query, which would lower the count on a slow machine.
    wait_until "the queued queries" is_database_idle
    kill -INT "$wrk_pid" 2>/dev/null || true
    wait "$wrk_pid" || fail "wrk failed: $(cat "$work_directory/wrk.log")"
    wait_until "the last query" is_database_idle

    queries=$(run_sql "SELECT coalesce(sum(calls), 0) FROM pg_stat_statements
                   WHERE query LIKE 'SELECT id, name%FROM shop_sales%'")
    read -r requests errors p50 p99 max < <(tail -n 1 "$work_directory/wrk.log")
    print_row "$name" "$queries" "$requests" "$errors" "$p50" "$p99" "$max"
}

# One wrk run of eight seconds on lists of Zipf ids. Sets `queries`, and prints a row.
measure_list() {
    local name=$1 path=$2
    run_sql 'SELECT pg_stat_statements_reset()' >/dev/null
    wrk --threads 1 --connections "$CONNECTIONS" --duration 8s --timeout 60s \
        --script "$work_directory/list.lua" "$url$path" >"$work_directory/wrk.log" ||
        fail "wrk failed: $(cat "$work_directory/wrk.log")"
    wait_until "the last query" is_database_idle
    queries=$(run_sql "SELECT coalesce(sum(calls), 0) FROM pg_stat_statements
                   WHERE query LIKE 'SELECT id, name%FROM shop_products WHERE id%'")
    read -r requests errors p50 p99 max < <(tail -n 1 "$work_directory/wrk.log")
    print_row "$name" "$queries" "$requests" "$errors" "$p50" "$p99" "$max"
}

restart_shop() {
    kill "$shop_pid"
    wait "$shop_pid" || true
    start_shop "$1"
}

print_row() {
    printf '%-22s %8s %9s %7s %9s %9s %9s\n' "$@"
}

case "$*" in
"") ;;
-h | --help) print_usage && exit ;;
*) print_usage >&2 && exit 2 ;;
esac

: "${CONNECTIONS:=256}" "${ROUNDS:=3}"
check_range CONNECTIONS 2 1000
check_range ROUNDS 1 20
check_tools
SHOP=${SHOP:-$(build_shop)}
# These would send psql to some other server than the one started here.
unset PGHOSTADDR PGSERVICE

work_directory=$(mktemp -d /tmp/shop-load-test.XXXXXX)
trap clean_up EXIT
trap 'exit 130' INT TERM HUP
cat >"$work_directory/summary.lua" <<'END'
function done(summary, latency)
  local errors = 0
  for _, count in pairs(summary.errors) do errors = errors + count end
  print(string.format("%d %d %.1f %.1f %.1f", summary.requests, errors,
    latency:percentile(50) / 1000, latency:percentile(99) / 1000, latency.max / 1000))
end
END
cat "$work_directory/summary.lua" - >"$work_directory/list.lua" <<'END'
-- 50 of the 1,000 products, each with a probability that is inversely proportional to its id.
function request()
  local ids = {}
  for index = 1, 50 do ids[index] = math.floor(1001 ^ math.random()) end
  return wrk.format(nil, wrk.path .. table.concat(ids, ","))
end
END

start_postgres
# The long ttl leaves the forced expiries as the only ones.
start_shop 1h
echo "PostgreSQL $(run_sql 'SHOW server_version'), $CONNECTIONS connections, at least 8 s a row"
print_row "" queries requests errors "p50 ms" "p99 ms" "max ms"

has_failed=0
measure_round "no expiry" / nothing
((queries == 0 && errors == 0)) || has_failed=1
for action in expire invalidate; do
    for ((round = 0; round < ROUNDS; round++)); do
        measure_round "attribute, $action" / "$action"
        ((queries == 1 && errors == 0)) || has_failed=1
    done
done
for ((round = 0; round < ROUNDS; round++)); do
    measure_round "plain TTL cache" /compare/plain expire
    ((queries * 2 >= CONNECTIONS)) || has_failed=1
done

restart_shop 2s
measure_list "list, single-key" /compare/list/
single_key_queries=$queries
restart_shop 2s
measure_list "list, batch" /list/
((queries * 10 <= single_key_queries && errors == 0)) || has_failed=1

((has_failed == 0)) || fail "the counts are not as expected; see --help"
echo "ok: one query for each expiry with the attribute, and a tenth of the list queries with batch"
