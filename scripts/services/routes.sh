# Routes the logs of nginx and of an application behind it: errors to one file, access logs to another, 200s sampled.
# shellcheck shell=bash disable=SC2154

install() {
    unpack nginx nginx
    system_package curl command -v curl
    system_package python3 command -v python3
    PATH=$PATH:$tools/nginx/usr/sbin
}

# Starts the application and nginx, which then listens on $port.
start_site() {
    local app_port
    app_port=$(free_port)
    port=$(free_port)
    mkdir logs
    background python3 "$suites/routes/app.py" "$app_port" logs/app.log
    sed "s/@PORT@/$port/; s/@APP_PORT@/$app_port/" "$suites/routes/nginx.conf" >nginx.conf
    background nginx -p "$PWD" -c nginx.conf -e logs/error.log
    nginx=$!
    eventually curl -sf -o /dev/null "http://127.0.0.1:$port/ready"
}

# visit FIRST LAST   asks for pages that work, and for one in twenty as many that are missing, fail or find no file
visit() {
    local few="[$(($1 / 20))-$(($2 / 20))]"
    curl -s "http://127.0.0.1:$port/"{"ok/[$1-$2]","missing/$few","fail/$few","static/$few"} >/dev/null
}

has_read_everything() {
    [ "$("$FISHWEIR" status -c fishweir.toml --json | python3 -c '
import json, sys
status = json.load(sys.stdin)
print(status["read"] - status["queued"])')" = "$(cat logs/* | wc -l)" ]
}

test_errors_and_sampled_access_logs_through_a_kill_and_a_rotation() {
    cp "$suites/routes/fishweir.toml" .
    start_site
    visit 0 999
    "$FISHWEIR" check -c fishweir.toml 2>&1 | tee checked
    [ "$(grep -c nowhere checked)" = 0 ]
    "$FISHWEIR" preview -c fishweir.toml -n 50 >previewed
    grep -q 'dropped  by rule 1' previewed
    grep -q 'goes to  .*/out/errors.json' previewed
    [ ! -e state ]

    background "$FISHWEIR" run -c fishweir.toml
    pipeline=$!
    eventually test -s out/access.log
    visit 1000 1999
    kill -9 "$pipeline"
    wait "$pipeline" || true
    mv logs/access.log logs/access.log.1
    kill -USR1 "$nginx"
    eventually test -e logs/access.log
    background "$FISHWEIR" run -c fishweir.toml
    visit 2000 2999
    eventually has_read_everything

    # Every answer but a 200 is there once, and about one 200 in ten.
    cmp <(grep -hv '" 200 ' logs/access.log* | sort) <(grep -v '" 200 ' out/access.log | sort)
    sampled=$(grep -c '" 200 ' out/access.log)
    ((sampled > 220 && sampled < 380))
    [ -z "$(sort out/access.log | uniq -d)" ]
    cmp <({ grep -h '" 500 ' logs/access.log*; grep '"ERROR"' logs/app.log; cat logs/error.log; } | sort) \
        <(python3 -c 'import json, sys; [print(json.loads(it)["message"]) for it in sys.stdin]' <out/errors.json | sort)
    cmp <(grep -v '"ERROR"' logs/app.log) <("$FISHWEIR" cat -c fishweir.toml)
    "$FISHWEIR" cat -c fishweir.toml --where "path like '/missing/%'" -n 1 | grep -q /missing/149
}
