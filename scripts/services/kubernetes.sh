# Pod metadata and the DaemonSet, against a real API server with etcd and the controllers. The tests are in kubernetes/.
# shellcheck shell=bash disable=SC2154

venv=$tools/kubernetes-python/bin
export KUBERNETES_BIN=$tools/kubernetes/bin MANIFEST=$root/deploy/kubernetes.yaml PYTHONDONTWRITEBYTECODE=1

install() {
    system_package openssl command -v openssl
    python_tool kubernetes-python mypy==2.5.0 ruff==0.17.8
    [ -x "$KUBERNETES_BIN/kubectl" ] && return
    command -v micromamba >/dev/null || {
        echo "Kubernetes comes from conda-forge through micromamba, which is not installed." >&2
        return 1
    }
    micromamba create --yes --quiet --prefix "$tools/kubernetes" --override-channels --channel conda-forge \
        etcd=3.4.16 kubernetes-client=1.34.3 kubernetes-server=1.34.3
}

test_the_daemonset_watches_its_node_with_its_own_rights() {
    FISHWEIR=$FISHWEIR PYTHONPATH=$suites/kubernetes "$venv/python" -m unittest test_node
}

test_lints() {
    "$venv/ruff" check --no-cache --line-length 110 "$suites/kubernetes"
    "$venv/ruff" format --no-cache --line-length 110 --check "$suites/kubernetes"
    "$venv/mypy" --strict --cache-dir /dev/null "$suites/kubernetes"
}
