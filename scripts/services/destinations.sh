# ClickHouse, Kafka and HEC destinations, with their servers stopped and fishweir killed. The tests are in
# destinations/.
# shellcheck shell=bash disable=SC2154

venv=$tools/destinations/bin

# cargo_with_kafka COMMAND ARGUMENT...
# librdkafka comes from its makers' wheel, so that nobody waits for it to compile. The packages are always the
# same, so that their dependencies are built once.
cargo_with_kafka() {
    local target
    target=target.$(rustc --print host-tuple).rdkafka
    (cd "$root" && cargo "$1" --locked --config "$target.rustc-link-lib=['dylib=rdkafka']" \
        --config "$target.rustc-link-search=['native=$tools/destinations/link']" \
        -p fishweir-benches -p fishweir-cli -p fishweir-config -p fishweir-connectors --all-features "${@:2}")
}

install() {
    system_package pkg-config command -v pkg-config
    system_package openssl command -v openssl
    system_package libssl-dev pkg-config openssl
    system_package protobuf-compiler command -v protoc
    python_tool destinations chdb-core==26.12.0 confluent-kafka==2.16.2 mypy==2.5.0 ruff==0.17.8
    LD_LIBRARY_PATH=$(echo "$tools"/destinations/lib/python*/site-packages/confluent_kafka.libs)
    mkdir -p "$tools/destinations/link"
    export LD_LIBRARY_PATH LIBRDKAFKA=$tools/destinations/link/librdkafka.so PYTHONDONTWRITEBYTECODE=1
    ln -sf "$LD_LIBRARY_PATH"/librdkafka-*.so.1 "$LIBRDKAFKA"

    cargo_with_kafka build --bin fishweir --test connectors
    cp "$tools/../debug/fishweir" "$tools/destinations/fishweir"
}

scenarios() {
    PYTHONPATH=$suites/destinations "$venv/python" -m unittest "$@"
}

test_clickhouse() {
    FISHWEIR=$FISHWEIR scenarios test_clickhouse
}

test_hec() {
    FISHWEIR=$FISHWEIR scenarios test_hec
}

test_kafka() {
    FISHWEIR=$tools/destinations/fishweir scenarios test_kafka
}

test_kafka_library() {
    cargo_with_kafka test --lib --test connectors kafka:: -- --test-threads 8
}

test_lints_of_the_kafka_code_and_the_front() {
    cargo_with_kafka clippy --all-targets -- -D warnings
    "$venv/ruff" check --no-cache --line-length 110 "$suites/destinations"
    "$venv/ruff" format --no-cache --line-length 110 --check "$suites/destinations"
    "$venv/mypy" --strict --follow-imports skip "$suites/destinations/clickhouse_front.py"
}
