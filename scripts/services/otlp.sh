# OTLP, with the OpenTelemetry Python SDK's own exporters and messages. The tests are in otlp/.
# shellcheck shell=bash disable=SC2154

venv=$tools/otlp/bin
export PYTHONDONTWRITEBYTECODE=1

install() {
    system_package openssl command -v openssl
    python_tool otlp grpcio==1.86.1 mypy==2.5.0 protobuf==7.37.1 ruff==0.17.8 googleapis-common-protos==1.76.0 \
        opentelemetry-{sdk,proto,exporter-otlp-proto-grpc,exporter-otlp-proto-http}==1.46.2
}

scenarios() {
    FISHWEIR=$FISHWEIR PYTHONPATH=$suites/otlp:$suites/destinations "$venv/python" -m unittest "$@"
}

test_receiver() {
    scenarios test_receiver
}

test_destination() {
    scenarios test_destination
}

test_lints() {
    "$venv/ruff" check --no-cache --line-length 110 "$suites/otlp"
    "$venv/ruff" format --no-cache --line-length 110 --check "$suites/otlp"
    MYPYPATH=$suites/destinations "$venv/mypy" --strict --allow-untyped-calls --follow-imports silent \
        --ignore-missing-imports --cache-dir "$tools/otlp/mypy" "$suites/otlp"
}
