# The syslog destination, against rsyslog. The tests are in syslog/.
# shellcheck shell=bash disable=SC2154

venv=$tools/syslog/bin
export RSYSLOG=$tools/rsyslog PYTHONDONTWRITEBYTECODE=1

install() {
    system_package openssl command -v openssl
    unpack rsyslog rsyslog rsyslog-openssl libestr0 libfastjson4
    python_tool syslog mypy==2.5.0 ruff==0.17.8
}

test_against_rsyslog() {
    FISHWEIR=$FISHWEIR PYTHONPATH=$suites/syslog:$suites/destinations "$venv/python" -m unittest test_rsyslog
}

test_lints() {
    "$venv/ruff" check --no-cache --line-length 110 "$suites/syslog"
    "$venv/ruff" format --no-cache --line-length 110 --check "$suites/syslog"
    MYPYPATH=$suites/destinations "$venv/mypy" --strict --allow-untyped-calls --follow-imports silent \
        --cache-dir "$tools/syslog/mypy" "$suites/syslog"
}
