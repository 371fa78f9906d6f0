# The streaming sources, against kinesalite, pulsar-lite and Google's Pub/Sub emulator. The tests are in streams/.
# shellcheck shell=bash disable=SC2154

venv=$tools/streams/bin
export KINESALITE=$tools/kinesalite/node_modules/kinesalite PYTHONDONTWRITEBYTECODE=1

install() {
    node_tool kinesalite kinesalite@3.3.3
    python_tool streams aws-kinesis-agg==1.2.3 botocore==1.45.11 protobuf==7.37.1 pulsar-client==3.13.0 \
        pulsar-lite==0.2.0 ruff==0.17.8 six==1.17.0
    # It comes with Google's command-line tools, as google-cloud-cli-pubsub-emulator.
    PUBSUB_EMULATOR=${PUBSUB_EMULATOR:-/usr/lib/google-cloud-sdk/platform/pubsub-emulator/bin/cloud-pubsub-emulator}
    export PUBSUB_EMULATOR
}

scenarios() {
    FISHWEIR=$FISHWEIR PYTHONPATH=$suites/streams:$suites/destinations "$venv/python" -m unittest "$@"
}

test_kinesis() {
    scenarios test_kinesis
}

test_pubsub() {
    [ -x "$PUBSUB_EMULATOR" ] || skip "Google's emulator is not at $PUBSUB_EMULATOR; set PUBSUB_EMULATOR"
    scenarios test_pubsub
}

test_pulsar() {
    scenarios test_pulsar
}

test_lints() {
    "$venv/ruff" check --no-cache --line-length 110 "$suites/streams"
    "$venv/ruff" format --no-cache --line-length 110 --check "$suites/streams"
}
