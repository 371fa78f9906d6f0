# The Elasticsearch and OpenSearch destination, against a real OpenSearch. The tests are in opensearch/.
# shellcheck shell=bash disable=SC2154

venv=$tools/opensearch-lints/bin
export OPENSEARCH=${OPENSEARCH:-$tools/opensearch} PYTHONDONTWRITEBYTECODE=1

install() {
    python_tool opensearch-lints mypy==2.5.0 ruff==0.17.8
    [ -d "$OPENSEARCH/libexec/opensearch" ] || conda_tool opensearch opensearch=3.5.0
    mkdir -p "$OPENSEARCH"/libexec/opensearch/{plugins,extensions}
}

test_against_opensearch() {
    FISHWEIR=$FISHWEIR PYTHONPATH=$suites/opensearch:$suites/destinations "$venv/python" -m unittest test_opensearch
}

test_lints() {
    "$venv/ruff" check --no-cache --line-length 110 "$suites/opensearch"
    "$venv/ruff" format --no-cache --line-length 110 --check "$suites/opensearch"
    MYPYPATH=$suites/destinations "$venv/mypy" --strict --allow-untyped-calls --follow-imports silent "$suites/opensearch"
}
