# shellcheck shell=bash disable=SC2154
# Real clients against each receiver.

export FISHWEIR_TOKEN=00000000-0000-4000-8000-00000000f15e

install() {
    system_package bsdutils command -v logger
    system_package openssl command -v openssl
    # The distribution pins these. Debian 12 has rsyslog 8.2302.
    unpack rsyslog rsyslog rsyslog-openssl libestr0 libfastjson4
    # The SDK imports PyJWT without declaring it.
    python_tool splunk-cloud-sdk splunk-cloud-sdk==11.0.0 requests==2.22.0 urllib3==1.25.11 PyJWT==2.15.1
    python_tool s2s-forwarder s2s-forwarder==0.0.3 click==8.5.1
    node_tool splunk-logging splunk-logging@0.11.1
}

# listen SCHEME [FLAG]...   starts a receiver on 127.0.0.1:$port
listen() {
    port=$(free_port)
    background "$FISHWEIR" run --state state "$1://127.0.0.1:$port" "${@:2}"
    eventually grep -q following log
}

stored() {
    "$FISHWEIR" cat --state state "$@"
}

# has COUNT PATTERN   whether that many events match, in their JSON form
has() {
    [ "$(stored --format json | grep -cE -- "$2")" -eq "$1" ]
}

# Makes an authority, and with it server.pem and client.pem, each holding its key.
make_certificates() {
    local new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2)
    "${new[@]}" -subj /CN=authority -addext keyUsage=keyCertSign -keyout ca.key -out ca.pem
    for name in server client; do
        "${new[@]}" -subj "/CN=$name" -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE \
            -addext subjectAltName=IP:127.0.0.1 -keyout "$name.key" -out "$name.crt"
        cat "$name.crt" "$name.key" >"$name.pem"
    done
}

test_logger_over_udp() {
    listen syslog+udp
    logger --server 127.0.0.1 --port "$port" --udp --rfc3164 --tag backup --id=81 --priority cron.warning old style
    logger --server 127.0.0.1 --port "$port" --udp --rfc5424=notq --tag pay --msgid ID7 \
        --sd-id order@1 --sd-param 'note="a \"b\""' new style
    eventually has 1 'old style","fields":\{"facility":"cron","severity":"warning","app":"backup","pid":"81"'
    eventually has 1 'new style".*"app":"pay","msgid":"ID7","order@1.note":"a \\"b\\""'
}

test_logger_over_tcp_in_both_framings() {
    listen syslog+tcp
    seq 1000 | logger --server 127.0.0.1 --port "$port" --tcp --tag delimited
    seq 1000 | logger --server 127.0.0.1 --port "$port" --tcp --octet-count --tag counted
    eventually has 1000 '"message":"<13>1 .*"app":"delimited"'
    eventually has 1000 '"message":"<13>1 .*"app":"counted"'
}

test_at_the_connection_limit_a_silent_sender_makes_way() {
    port=$(free_port)
    printf '[[source]]\nurl = "syslog+tcp://127.0.0.1:%s"\nmax_connections = 1\n' "$port" >config.toml
    background "$FISHWEIR" run --state state --config config.toml
    eventually grep -q following log
    exec 3<>"/dev/tcp/127.0.0.1/$port"
    printf '<1>unfinished' >&3
    echo '<1>waiting' >"/dev/tcp/127.0.0.1/$port"
    timeout 120 cat <&3
    eventually has 2 '"message":"<1>(unfinished|waiting)"'
}

test_senders_that_stall_with_all_the_memory_let_go_of_it_and_lose_nothing() {
    listen syslog+tcp
    local sender senders=() writers=()
    # Together these are more than a receiver keeps of unfinished input.
    for _ in {1..32}; do
        exec {sender}>"/dev/tcp/127.0.0.1/$port"
        head -c 900000 /dev/zero | tr '\0' x >&"$sender" &
        writers+=($!) senders+=("$sender")
    done
    wait "${writers[@]}"
    eventually sh -c "'$FISHWEIR' cat --state state | grep -q x"
    printf '%0200000d end\n' 0 >"/dev/tcp/127.0.0.1/$port"
    eventually sh -c "'$FISHWEIR' cat --state state | grep -q 'end$'"
    for sender in "${senders[@]}"; do exec {sender}>&-; done
    eventually sh -c "'$FISHWEIR' cat --state state | tr -cd x | wc -c | grep -qx $((32 * 900000))"
}

# forward_with_rsyslog ACTION_SETTINGS   sends 5,000 lines, and checks that each arrives once and in order
forward_with_rsyslog() {
    local libraries=("$tools"/rsyslog/usr/lib/*-linux-*)
    seq -f 'line %g' 5000 >input
    cat >rsyslog.conf <<CONF
global(workDirectory="$PWD" localHostname="relay1" defaultNetstreamDriverCAFile="$PWD/ca.pem"
    defaultNetstreamDriverCertFile="$PWD/client.crt" defaultNetstreamDriverKeyFile="$PWD/client.key")
module(load="imfile")
input(type="imfile" file="$PWD/input" tag="shop:" facility="local3" severity="error")
if \$inputname == "imfile" then action(type="omfwd" target="127.0.0.1" port="$port" protocol="tcp" $1)
CONF
    background env LD_LIBRARY_PATH="${libraries[0]}" "$tools/rsyslog/usr/sbin/rsyslogd" \
        -n -M "${libraries[0]}/rsyslog" -f "$PWD/rsyslog.conf" -i "$PWD/rsyslog.pid"
    eventually has 5000 '"host":"relay1".*"facility":"local3","severity":"err","app":"shop"'
    stored | grep -o 'line [0-9]*$' | cmp - input
}

test_rsyslog_forwarding() {
    make_certificates
    listen syslog+tcp
    forward_with_rsyslog ''
}

test_rsyslog_forwarding_over_tls_with_a_client_certificate() {
    make_certificates
    listen syslog+tls --tls-cert server.pem --tls-ca ca.pem
    forward_with_rsyslog 'template="RSYSLOG_SyslogProtocol23Format" tcp_framing="octet-counted"
        streamDriver="ossl" streamDriverMode="1" streamDriverAuthMode="x509/certvalid"'
}

test_splunk_logging() {
    listen hec
    NODE_PATH=$tools/splunk-logging/node_modules node "$suites/receivers/splunk-logging.test.js" "$port"
    has 20 '"time":"2026-03-03T10:15:02.250.*"host":"web1","source":"shop","sourcetype":"orders","index":"sales"'
    [ "$(stored | head -n 1)" = '{"message":{"order":0},"severity":"info"}' ]
}

test_splunk_cloud_sdk() {
    listen ingest
    "$tools/splunk-cloud-sdk/bin/python" "$suites/receivers/test_cloud_sdk.py" "$port"
    has 1 '"time":"2026-03-03T10:15:02.250.*"host":"web1".*"message":"café","fields":\{"region":"eu"'
    stored | grep -qxF '{"name":"load","value":1.5,"type":"g","unit":"jobs","dimensions":{"core":"0","zone":"a"}}'
}

# forward_with_s2s [FLAG]...
forward_with_s2s() {
    seq -f 'line %g' 5000 >input
    "$tools/s2s-forwarder/bin/s2s-fwd" --host 127.0.0.1 --port "$port" --index ops --source /var/log/app.log \
        --sourcetype app --event-host web1 "$@" <input
    eventually has 5000 '"host":"web1","source":"/var/log/app.log","sourcetype":"app","index":"ops","message":"line '
    stored | grep '^line' | cmp - input
}

test_s2s_forwarder() {
    listen s2s
    forward_with_s2s
}

test_s2s_forwarder_over_tls_with_a_client_certificate() {
    make_certificates
    listen s2s+tls --tls-cert server.pem --tls-ca ca.pem
    forward_with_s2s --tls --ca-cert ca.pem --client-cert client.pem
}
