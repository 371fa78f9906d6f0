# Pulls logs from a real sshd.

install() {
    system_package openssh-client command -v ssh
    system_package openssl command -v openssl
    system_package logrotate command -v logrotate
    system_package libwrap0 dpkg -s libwrap0
    unpack sshd openssh-server openssh-sftp-server
    # Installing the package would have made these, and sshd does not start without them.
    mkdir -p /run/sshd
    id sshd >/dev/null 2>&1 || useradd --system --home-dir /run/sshd --shell /usr/sbin/nologin sshd
}

# serve [SSHD_OPTION]...   starts sshd on $port. What its SFTP server sends is copied to `sent`, and passes
# through the command in the file `link`, so that a test can cut or freeze it.
serve() {
    mkdir -p logs
    [ -e id ] || { ssh-keygen -qt ed25519 -N '' -f id && ssh-keygen -qt ed25519 -N '' -f host_key; }
    echo cat >link
    # Only the link holds the session's output, so that its end is a cut and not a silence to wait out.
    printf '#!/bin/bash\ncd %s\nexec sh ./link 2>/dev/null < <(exec 2>/dev/null; %s | tee -a sent)\n' \
        "$PWD" "$tools/sshd/usr/lib/openssh/sftp-server" >subsystem
    chmod +x subsystem
    port=$(free_port)
    # With another home, no login waits for the user's shell start-up files.
    background "${wrapper[@]}" "$tools/sshd/usr/sbin/sshd" -D -e -f /dev/null -h "$PWD/host_key" "$@" \
        -o "ListenAddress=127.0.0.1:$port" -o "AuthorizedKeysFile=$PWD/id.pub" -o StrictModes=no -o UsePAM=no \
        -o PidFile=none -o "SetEnv=HOME=$PWD" -o "Subsystem=sftp $PWD/subsystem"
    eventually ssh-keyscan -p "$port" -t ed25519 127.0.0.1 >>known_hosts 2>/dev/null
    node=127.0.0.1:$port
    login=(--ssh-key id --ssh-known-hosts known_hosts --ssh-config /dev/null)
}
wrapper=()

# pull PATTERN [FLAG]...
pull() {
    local status=0
    "$FISHWEIR" ingest "ssh://$(id -un)@$node$PWD/logs/$1" --state state "${login[@]}" "${@:2}" 2>said ||
        status=$?
    cat said >>log
    return "$status"
}

# refused TEXT PATTERN   the pull exits 1 and says TEXT
refused() {
    local status=0
    pull "${@:2}" || status=$?
    [ "$status" -eq 1 ] && grep -qF -- "$1" said
}

# append FILE COUNT   adds lines that compress poorly, and notes them in `written`
append() {
    head -c "$(($2 * 45))" /dev/urandom | base64 -w 60 | tee -a written >>"logs/$1"
}

rotate() {
    printf '%s {\nrotate 99\ncreate\ncompress\n}\n' "$PWD/logs/$1" >rotation
    logrotate -f -s rotated rotation
}

has_everything() {
    "$FISHWEIR" cat --state state 2>/dev/null | cmp -s - written
}

statuses() {
    "$FISHWEIR" offsets --state state --json | grep -o '"status":"[A-Z_]*' | cut -d'"' -f4 | sort | xargs
}

# follow PATTERN   runs until the test ends; $follower is its id
follow() {
    cat >config.toml <<END
[[source]]
url = "ssh://$(id -un)@$node$PWD/logs/$1"
ssh = { timeout = "3s", poll_interval = "250ms" }
END
    background "$FISHWEIR" run --config config.toml --state state "${login[@]}"
    follower=$!
}

test_the_first_sync_skips_archives_without_fetching_them() {
    serve
    for _ in 1 2; do append app.log 50000 && rotate app.log; done
    mv written history
    append app.log 10
    pull 'app.log*'
    has_everything
    [ "$(statuses)" = "IN_PROGRESS SKIPPED SKIPPED" ]
    [ "$(wc -c <sent)" -lt 32768 ]
    pull 'app.log*' --archives read
    cat history >>written
    has_everything
}

test_logs_that_rotate_while_it_is_down_are_read_oldest_first() {
    serve
    append app.log 5 && rotate app.log && rm written
    append app.log 3000
    pull app.log
    for _ in 1 2; do
        for _ in 1 2 3; do append app.log 700 && rotate app.log; done
        append app.log 10
        pull app.log
        has_everything
    done
    [ "$(statuses)" = "COMPLETE COMPLETE COMPLETE COMPLETE COMPLETE COMPLETE IN_PROGRESS SKIPPED" ]
}

test_rotation_is_followed_while_it_runs() {
    serve
    append app.log 5
    follow app.log
    eventually has_everything
    for _ in 1 2 3 4 5 6; do append app.log 2000 && rotate app.log && sleep 0.2; done
    append app.log 1
    eventually has_everything
}

test_a_connection_cut_in_mid_archive_resumes_from_its_offset() {
    serve
    append app.log 1
    pull app.log
    append app.log 200000 && rotate app.log
    echo 'rm link; echo exit >link; stdbuf -o0 head -c 5000000' >link
    refused 'it cannot be reached' app.log
    "$FISHWEIR" offsets --state state --json | grep 'app.log.1.gz' >row
    grep -q '"status":"IN_PROGRESS"' row
    grep -q '"error":"' row
    grep -q '"offset":[0-9]\{7\}' row
    echo cat >link
    pull app.log
    has_everything
    [ "$(statuses)" = COMPLETE ]
}

test_a_link_that_keeps_dropping_fetches_little_twice() {
    serve
    append app.log 200000 && gzip logs/app.log
    append other.log 200000
    # An archive that changed in the last two seconds is checked from its start after each reconnection.
    touch -d '1 minute ago' logs/*
    echo 'stdbuf -o0 head -c 3000000' >link
    pull '*' --archives read
    has_everything
    [ "$(wc -c <sent)" -lt "$((2 * $(cat logs/* | wc -c)))" ]
}

test_a_frozen_session_is_unreachable_and_not_quiet_and_then_resumes() {
    serve
    append app.log 100000
    echo 'rm link; echo "cat >/dev/null" >link; stdbuf -o0 head -c 2000000; cat >/dev/null' >link
    follow app.log
    eventually sh -c "'$FISHWEIR' status --state state | grep -q 'no answer'"
    rm link && echo cat >link
    eventually has_everything
    eventually grep -q 'can be reached again' log
}

test_a_stop_does_not_wait_for_a_frozen_node() {
    serve
    echo 'cat >/dev/null' >link
    background "$FISHWEIR" run "ssh://$(id -un)@$node$PWD/logs" --state state "${login[@]}"
    eventually test -s sent
    kill $! && wait $!
}

test_clearing_a_node_returns_it_to_its_first_sync() {
    serve
    append app.log 5
    pull app.log
    rotate app.log && append app.log 5
    pull app.log
    "$FISHWEIR" offsets clear --node "$node" --yes --state state
    "$FISHWEIR" status --state state | grep -q 'waiting for ingest'
    pull app.log
    cat logs/app.log >>written
    has_everything
    [ "$(statuses)" = "IN_PROGRESS SKIPPED" ]
    [ "$("$FISHWEIR" status --state state | grep -c 'waiting for ingest')" -eq 0 ]
}

test_a_node_that_is_down_stops_no_other_and_has_its_own_first_sync_later() {
    serve
    append app.log 5
    local later
    later=$(free_port)
    printf '[[source]]\npaths = ["%s"]\nssh = { device = "pair", user = "%s", nodes = [%s] }\n' "$PWD/logs/app.log" \
        "$(id -un)" "{ name = 'a', host = '$node' }, { name = 'b', host = '127.0.0.1:$later' }" >config.toml
    "$FISHWEIR" ingest --config config.toml --state state "${login[@]}" 2>said && return 1
    grep -q 'b: it cannot be reached' said
    has_everything
    append app.log 5 && rotate app.log && append app.log 1
    sed -i "s/:$later/:$port/" config.toml
    "$FISHWEIR" ingest --config config.toml --state state "${login[@]}"
    "$FISHWEIR" cat --state state --host a | cmp - written
    "$FISHWEIR" cat --state state --host b | cmp - logs/app.log
}

test_nodes_whose_logs_have_the_same_path_and_bytes_keep_their_own_offsets() {
    serve
    append app.log 100
    printf '[[source]]\npaths = ["%s"]\nssh = { user = "%s", nodes = [%s] }\n' "$PWD/logs/app.log" \
        "$(id -un)" "{ name = 'a', host = '$node' }, { name = 'b', host = '$node' }" >config.toml
    for _ in 1 2; do "$FISHWEIR" ingest --config config.toml --state state "${login[@]}"; done
    [ "$(statuses)" = "IN_PROGRESS IN_PROGRESS" ]
    for name in a b; do "$FISHWEIR" cat --state state --host "$name" | cmp - written; done
}

test_an_unknown_or_changed_host_key_is_refused_with_the_remedy() {
    serve
    append app.log 1
    : >known_hosts
    refused "ssh-keyscan -p $port 127.0.0.1 >> known_hosts" app.log
    echo "[127.0.0.1]:$port $(cat id.pub)" >known_hosts
    refused 'its host key has changed' app.log
    [ ! -e sent ]
    eval "$(grep -o 'ssh-keygen -f.*known_hosts$' said | head -n 1)"
    pull app.log
    has_everything
}

test_an_agent_a_passphrase_and_a_password_each_log_in() {
    # The password is set in a private copy of /etc/shadow, which only this sshd sees.
    printf '%s:%s:20000:0:99999:7:::\n' "$(id -un)" "$(openssl passwd -6 'pa ss$1')" >shadow
    wrapper=(unshare --mount sh -c 'mount --bind shadow /etc/shadow && exec "$@"' -)
    serve -o PermitRootLogin=yes
    background ssh-agent -D -a "$PWD/agent"
    eventually env SSH_AUTH_SOCK="$PWD/agent" ssh-add id
    ssh-keygen -qp -N 'open sesame' -f id
    append app.log 1
    refused 'the login was refused' app.log
    FISHWEIR_SSH_PASSWORD='open sesame' pull app.log

    login=(--ssh-known-hosts known_hosts --ssh-config /dev/null)
    append app.log 1
    SSH_AUTH_SOCK=$PWD/agent pull app.log
    append app.log 1
    FISHWEIR_SSH_PASSWORD=hunter2 refused 'the login was refused' app.log
    FISHWEIR_SSH_PASSWORD='pa ss$1' pull app.log
    has_everything
    [ "$(cat log state/*.db* | grep -ac 'hunter2\|sesame')" -eq 0 ]
}

test_remote_names_stay_names() {
    serve
    append '$(touch pwned); `a` "b".log' 2
    append $'line\nbreak \xff.log' 2
    pull '*.log'
    pull '*.log'
    has_everything
    [ -z "$(find . -name pwned)" ]
}

test_the_objectscale_preset_reads_both_layouts() {
    serve
    cat >logs/dataheadsvc-access.log <<END
1.0
#Fields: date time x-request-id s-ip c-ip
2026-05-06T07:08:09,250 r1 192.0.2.1:9020 198.51.100.2:4000 alice PUT ns1 photos a.jpg - HTTP/1.1 200 9 77 - 8
2026-05-06 07:08:10,500 r2 192.0.2.1:9021 198.51.100.2:4001 bob curl%2F8 GET ns1 photos a.jpg - HTTP/1.1 404 3 - 0 2 "x"
END
    pull dataheadsvc-access.log --preset objectscale
    "$FISHWEIR" cat --state state --format json >events
    [ "$(wc -l <events)" -eq 2 ]
    grep -q '07:08:09.25.*"user":"alice","method":"PUT".*"bytes_in":"77"' events
    grep -q '07:08:10.5.*"agent":"curl%2F8","method":"GET".*"status":"404".*"extra"' events
}
