# The service in examples/postgres, against a real PostgreSQL. It uses the smallest build of the tail.
# shellcheck shell=bash disable=SC2154

service=$tools/postgres-example/debug/tail-to-postgres

install() {
    system_package logrotate command -v logrotate
    system_package zstd command -v zstd
    if ! compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null; then
        # This keeps the package from making a cluster and starting it as a system service.
        mkdir -p /etc/postgresql-common/createcluster.d
        echo 'create_main_cluster = false' >/etc/postgresql-common/createcluster.d/no-main-cluster.conf
        system_package postgresql false
    fi
    programs=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
    cargo build --quiet --manifest-path "$root/examples/postgres/Cargo.toml" --target-dir "$tools/postgres-example"
}

start_database() {
    local port as_user=()
    port=$(free_port)
    url="postgres://test@127.0.0.1:$port/postgres?sslmode=disable"
    mkdir data logs
    if [ "$EUID" -eq 0 ]; then
        # PostgreSQL refuses to run as root.
        as_user=(setpriv --reuid nobody --regid nogroup --clear-groups)
        chmod 755 . && chown nobody data
    fi
    "${as_user[@]}" "$programs/initdb" --no-sync --auth trust --username test --encoding UTF8 --locale C data >>log
    background "${as_user[@]}" "$programs/postgres" -D data -h 127.0.0.1 -p "$port" -k '' -c fsync=off
    eventually sql 'select 1'
}

sql() {
    "$programs/psql" --no-psqlrc --quiet --tuples-only --no-align "$url" --command "$1" 2>>log
}

start_service() {
    background "$service" "$url" "$PWD/logs/app.log"
    pid=$!
}

kill_service() {
    kill -9 "$pid"
    wait "$pid" || true
}

# write COUNT   appends new lines to the log, one write for each, and to the file `written`
write() {
    touch written
    local first
    first=$(($(wc -l <written) + 1))
    seq -f 'request=%08.0f path=/a/line/of/an/ordinary/length status=200' "$first" $((first + $1 - 1)) |
        tee -a written | grep --line-buffered '' >>logs/app.log
}

# rotate DIRECTIVE...
rotate() {
    printf '%s\n' "$PWD/logs/app.log {" 'rotate 100' create "$@" '}' >logrotate.conf
    logrotate -f -s logrotate.state logrotate.conf
}

is_true() {
    [ "$(sql "select $1")" = t ]
}

has_last_line() {
    is_true "exists (select from lines where line = '$(tail -n 1 written)')"
}

has_each_line_once() {
    eventually has_last_line
    eventually is_true "count(*) >= $(wc -l <written) from lines"
    sql 'select line from lines order by id' | cmp - written
}

test_it_is_under_40_lines() {
    [ "$(wc -l <"$root/examples/postgres/main.rs")" -lt 40 ]
}

test_kills_and_rotations() {
    local round
    start_database
    write 100
    start_service
    eventually has_last_line
    RANDOM=1
    for round in $(seq 40); do
        write $((500 + RANDOM % 3000))
        ((round % 4 != 0)) || rotate compress
        sleep "0.0$((RANDOM % 6))"
        kill_service
        for _ in $(seq $((RANDOM % 3))); do
            write 300
            rotate compress
        done
        start_service
        # Otherwise a slow machine would kill every run before it had read anything.
        ((round % 2 == 0)) || eventually is_true "count(*) >= $(wc -l <written) from lines"
    done
    write 100
    has_each_line_once
}

test_a_commit_that_the_server_finishes_after_the_kill() {
    start_database
    write 100
    start_service
    eventually has_last_line
    # Each commit now waits until the table `go` has a row.
    sql "create table go ();
         create function pause() returns trigger language plpgsql
             as 'begin while not exists (select from go) loop perform pg_sleep(0.05); end loop; return null; end';
         create constraint trigger pause after update on cursor initially deferred for each row execute function pause()"
    write 100
    eventually is_true "count(*) = 1 from pg_stat_activity where wait_event = 'PgSleep'"
    kill_service
    start_service
    eventually is_true "count(*) = 1 from pg_stat_activity where wait_event_type = 'Lock'"
    sql 'insert into go default values'
    write 100
    has_each_line_once
}

test_a_line_that_is_not_text_does_not_stop_it() {
    start_database
    write 100
    start_service
    eventually has_last_line
    printf 'a\0b\xff\n' >>logs/app.log
    printf 'a\xef\xbf\xbdb\xef\xbf\xbd\n' >>written
    write 100
    has_each_line_once
}

test_an_archive_that_the_build_cannot_read_is_reported() {
    start_database
    write 100
    start_service
    eventually has_last_line
    kill_service
    write 100
    rotate compress 'compresscmd /usr/bin/zstd' 'compressext .zst'
    start_service
    eventually grep -q 'app.log.1.zst.*feature `zstd`' log
}
