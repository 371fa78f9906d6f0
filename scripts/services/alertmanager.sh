# Alerts, sent to a real Alertmanager.

install() {
    unpack alertmanager prometheus-alertmanager
    # Debian's build reads its templates from this folder alone. Installing the package would start a service.
    local templates=/usr/share/prometheus/alertmanager
    [ -e $templates/default.tmpl ] || { mkdir -p $templates && cp "$tools/alertmanager$templates"/*.tmpl $templates; }
}

start_alertmanager() {
    background "$tools/alertmanager/usr/bin/prometheus-alertmanager" --config.file=am.yml --storage.path=am \
        --web.listen-address="127.0.0.1:$port" --cluster.listen-address=
    alertmanager=$!
}

# firing LINE...   succeeds if the alerts that are firing have exactly these names, severities and teams
firing() {
    python3 - "$port" "$@" <<'PYTHON' 2>/dev/null
import json, sys, urllib.request
alerts = json.load(urllib.request.urlopen(f"http://127.0.0.1:{sys.argv[1]}/api/v2/alerts"))
found = [" ".join(alert["labels"][key] for key in ("alertname", "name", "severity", "team")) for alert in alerts]
sys.exit(sorted(found) != sorted(sys.argv[2:]))
PYTHON
}

test_alerts_fire_through_restarts_of_both_sides_and_resolve() {
    port=$(free_port)
    local feed="FishweirFeed main:app critical logs" reload="FishweirReload config critical logs"
    printf 'route: {receiver: nobody}\nreceivers: [{name: nobody}]\n' >am.yml
    cat >c.toml <<TOML
feeds = { source_delay = "1h", latency = "1d", check_every = "1s" }
[[feed_hook]]
url = "http://127.0.0.1:$port"
format = "alertmanager"
labels.team = "logs"
TOML
    mkdir logs
    echo "$(date -u -d '2 hours ago' +%FT%TZ) old" >logs/app.log
    start_alertmanager
    background "$FISHWEIR" run logs --config c.toml --state state
    eventually firing "$feed"

    kill -9 $! "$alertmanager"
    wait
    background "$FISHWEIR" run logs --config c.toml --state state
    local fishweir=$!
    start_alertmanager
    eventually firing "$feed"

    # Alertmanager keeps alerts only in memory, so only a repeat can bring this one back.
    kill -9 "$alertmanager"
    wait "$alertmanager" || true
    start_alertmanager
    eventually firing "$feed"

    echo nonsense >>c.toml
    kill -HUP "$fishweir"
    eventually firing "$feed" "$reload"
    echo "$(date -u +%FT%TZ) new" >>logs/app.log
    eventually firing "$reload"
}
