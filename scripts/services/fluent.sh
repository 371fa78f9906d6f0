# shellcheck shell=bash disable=SC2154
# Fluentd's own Python client against the forward receiver.

install() {
    python_tool fluent-logger fluent-logger==0.11.1 msgpack==1.1.2
}

# listen [FLAG]...   starts a receiver on 127.0.0.1:$port
listen() {
    : >log
    background "$FISHWEIR" run --state state "fluent://127.0.0.1:$port" "$@"
    eventually grep -q following log
}

# send FUNCTION [ARGUMENT]...   runs that function of senders.py
send() {
    "$tools/fluent-logger/bin/python" "$suites/fluent/senders.py" "$port" "$@"
}

# has COUNT PATTERN   whether that many events match, in their JSON form
has() {
    [ "$("$FISHWEIR" cat --state state --format json | grep -cE -- "$2")" -eq "$1" ]
}

test_fluent_logger_sends_records_and_log_messages() {
    port=$(free_port)
    listen
    send records
    eventually has 1000 '"time":"2026-03-03T10:15:02.250.*"sourcetype":"shop.orders".*"fields":\{"order":[0-9]+,"cart":\{"items":\["café"\]\}\}'
    eventually has 1 '"sourcetype":"shop.log".*"message":"disk is full","fields":\{"level":"ERROR"\}'
    [ "$("$FISHWEIR" cat --state state --where 'order = 7')" = '{"order":7,"cart":{"items":["café"]}}' ]
}

test_every_acknowledged_chunk_survives_a_kill() {
    port=$(free_port)
    for mode in message forward packed compressed; do
        listen
        local server=$!
        send chunks_then_kill "$mode" "$server"
        wait "$server" || true
        "$FISHWEIR" cat --state state --sourcetype "$mode" | cmp - <(seq -f 'line %g' 0 199)
    done
}

test_a_limit_slows_a_sender_and_loses_nothing() {
    port=$(free_port)
    listen --limit 500/s
    send records
    eventually has 1000 '"sourcetype":"shop.orders"'
    eventually sh -c "'$FISHWEIR' feeds --state state | grep -q shop.orders"
}

test_the_shared_key_over_tls() {
    system_package openssl command -v openssl
    port=$(free_port)
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=server \
        -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem
    echo s3cret >key
    cat >config.toml <<CONF
[[source]]
url = "fluent+tls://127.0.0.1:$port"
tls = { cert = "cert.pem", key = "key.pem" }
token = { file = "key", index = "shop" }
CONF
    background "$FISHWEIR" run --state state --config config.toml
    eventually grep -q following log
    send with_key s3cret
    has 1 '"host":"web1".*"index":"shop","message":"line 0"'
    if send with_key wrong; then false; fi
    eventually grep -q 'its shared key is unknown' log
    has 1 .
}
