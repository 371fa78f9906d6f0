# Follows logs that real rotators and mirrors write, while the process is killed again and again.
# shellcheck shell=bash disable=SC2154

install() {
    system_package logrotate command -v logrotate
    system_package rsync command -v rsync
    system_package xz-utils command -v xz
    system_package bzip2 command -v bzip2
    system_package apache2-utils command -v rotatelogs
    unpack supervisors runit daemontools
    PATH=$PATH:$tools/supervisors/usr/bin:$tools/supervisors/usr/sbin
}

# lines COUNT   prints new lines, one write for each, and adds them to the file `written`
lines() {
    touch written
    local first
    first=$(($(wc -l <written) + 1))
    seq -f 'request=%08g path=/a/line/of/an/ordinary/length status=200' "$first" $((first + $1 - 1)) |
        tee -a written | grep --line-buffered ''
}

# under_kills PATTERN STEP [FLAG]...   runs STEP 30 times, with the pipeline running, just killed or stopped
under_kills() {
    local pattern=$PWD/$1 step=$2 round pid=
    shift 2
    "$FISHWEIR" ingest "$pattern" --state state "$@" 2>>log
    RANDOM=1
    for round in $(seq 30); do
        if [ -z "$pid" ] && ((RANDOM % 3 > 0)); then
            background "$FISHWEIR" run "$pattern" --state state "$@"
            pid=$!
        fi
        if [ -n "$pid" ] && ((RANDOM % 3 == 0)); then
            (sleep "0.$((RANDOM % 3))$((RANDOM % 10))" && kill -9 "$pid") &
            "$step" "$round"
            wait "$pid" || true
            pid=
        else
            "$step" "$round"
        fi
        sleep 0.1
    done
    [ -z "$pid" ] || { kill -9 "$pid" && wait "$pid"; } || true
    eventually has_every_line "$pattern" "$@"
    "$FISHWEIR" cat --state state | sort | cmp - written
}

has_every_line() {
    "$FISHWEIR" ingest "$@" --state state 2>>log || true
    [ "$("$FISHWEIR" cat --state state | wc -l)" -ge "$(wc -l <written)" ]
}

# pipe_to COMMAND...   starts it with descriptor 3 as its input, and waits for it to write a few lines
pipe_to() {
    mkdir -p logs
    mkfifo pipe
    "$@" <pipe >>log 2>&1 &
    exec 3>pipe
    lines 5 >&3
    eventually grep -rq request=00000005 logs
}

piped_lines() {
    lines 700 >&3
}

# rotate FILE DIRECTIVE...
rotate() {
    printf '%s\n' "$PWD/$1 {" 'rotate 100' "${@:2}" '}' >logrotate.conf
    logrotate -f -s logrotate.state logrotate.conf
}

# svlogd_with PATTERN SETTING...
svlogd_with() {
    mkdir logs
    printf '%s\n' n0 "${@:2}" >logs/config
    pipe_to svlogd logs
    under_kills "$1" piped_lines --exclude config
}

test_svlogd() {
    svlogd_with logs/current s30000
}

test_svlogd_with_gzip() {
    svlogd_with logs/current s30000 '!gzip'
}

test_svlogd_with_gzip_in_a_followed_folder() {
    svlogd_with logs s100000 '!gzip'
}

test_multilog() {
    pipe_to multilog s30000 n1000 ./logs
    under_kills logs/current piped_lines
}

test_multilog_with_gzip() {
    pipe_to multilog s30000 n1000 '!gzip' ./logs
    under_kills logs/current piped_lines
}

test_rotatelogs() {
    pipe_to rotatelogs -l "$PWD/logs/app-%Y%m%d%H%M%S.log" 1
    under_kills 'logs/*.log' piped_lines
}

test_rotatelogs_with_a_link() {
    printf '#!/bin/sh\nln -sfn "$1" %s/current.log\n' "$PWD" >point
    chmod +x point
    pipe_to rotatelogs -p "$PWD/point" "$PWD/logs/app.log" 1
    eventually test -e current.log
    under_kills current.log piped_lines
}

# logrotate_with DIRECTIVE...
logrotate_with() {
    directives=("$@")
    mkdir logs attic
    lines 5 >logs/app.log
    under_kills logs/app.log write_and_rotate
}

write_and_rotate() {
    lines 700 >>logs/app.log
    rotate logs/app.log "${directives[@]}"
    (($1 % 2)) || lines 3 >>logs/app.log
}

test_logrotate_into_a_sibling_folder_with_xz() {
    logrotate_with create compress 'compresscmd /usr/bin/xz' 'compressext .xz' "olddir $PWD/attic"
}

test_logrotate_copying_and_truncating_with_bzip2() {
    logrotate_with copytruncate compress delaycompress 'compresscmd /usr/bin/bzip2' 'compressext .bz2'
}

# rsync_with OPTION...
rsync_with() {
    options=("$@")
    mkdir origin logs
    lines 1500 >origin/app.log
    rsync -a origin/ logs
    under_kills logs write_and_mirror
}

write_and_mirror() {
    lines 1500 >>origin/app.log
    if (($1 % 8 == 0)); then
        rotate origin/app.log create
        lines $(($1 * 700)) >>origin/app.log
    fi
    rsync -a --bwlimit=8m "${options[@]}" origin/ logs
}

test_rsync() {
    rsync_with
}

test_rsync_in_place() {
    rsync_with --inplace
}
