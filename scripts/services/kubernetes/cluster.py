"""A control plane on 127.0.0.1, with no kubelet and no scheduler."""

import json
import os
import socket
import subprocess
import time
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

PATIENCE_S = 180
BIN = Path(os.environ["KUBERNETES_BIN"])
CONTROLLERS = "deployment,replicaset,statefulset,daemonset,job"

Object = dict[str, Any]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


class Cluster:
    def __init__(self, test: unittest.TestCase, folder: Path) -> None:
        self.test, self.folder, self.port = test, folder, free_port()
        self.etcd = f"http://127.0.0.1:{free_port()}"
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}
        self.run("openssl", "genrsa", "-out", "accounts.key", "2048")
        (folder / "tokens.csv").write_text("sesame,admin,admin,system:masters\n")
        server = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": "certs/apiserver.crt"}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": "sesame"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }
        (folder / "kubeconfig").write_text(json.dumps(config))
        peer = f"http://127.0.0.1:{free_port()}"
        self.spawn(
            BIN / "etcd",
            *[f"--{kind}-client-urls={self.etcd}" for kind in ["listen", "advertise"]],
            *[f"--{kind}-peer-urls={peer}" for kind in ["listen", "initial-advertise"]],
            f"--initial-cluster=default={peer}",
        )
        self.start_api()

    def start_api(self) -> None:
        self.api = self.spawn(
            BIN / "kube-apiserver",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            f"--etcd-servers={self.etcd}",
            "--cert-dir=certs",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--disable-admission-plugins=ServiceAccount",
            "--authorization-mode=RBAC",
            "--token-auth-file=tokens.csv",
            "--service-account-issuer=https://127.0.0.1",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
        )
        self.eventually(lambda: self.answers("get", "priorityclass", "system-node-critical"))
        self.eventually(lambda: self.answers("get", "--raw", "/readyz"))

    def start_controllers(self) -> subprocess.Popen[bytes]:
        flags = ["--kubeconfig=kubeconfig", "--secure-port=0", "--leader-elect=false"]
        return self.spawn(
            BIN / "kube-controller-manager",
            *flags,
            f"--controllers={CONTROLLERS}",
            "--flex-volume-plugin-dir=.",
        )

    def spawn(self, *words: str | Path, **environment: str) -> subprocess.Popen[bytes]:
        """Starts a program, with its output in a file of its name."""
        with open(self.folder / f"{Path(words[0]).name}.log", "a") as log:
            process = subprocess.Popen(
                words, cwd=self.folder, env=self.environment | environment, stdout=log, stderr=log
            )
        self.test.addCleanup(self.kill, process)
        return process

    def kill(self, process: subprocess.Popen[bytes]) -> None:
        process.kill()
        process.wait()

    def run(
        self, *words: str | Path, given: str = "", must_work: bool = True
    ) -> subprocess.CompletedProcess[str]:
        ran = subprocess.run(
            words,
            cwd=self.folder,
            env=self.environment,
            input=given,
            capture_output=True,
            text=True,
            check=False,
        )
        self.test.assertFalse(must_work and ran.returncode, ran.stderr)
        return ran

    def kubectl(self, *words: str, given: str = "") -> str:
        return self.run(BIN / "kubectl", "--kubeconfig=kubeconfig", *words, given=given).stdout

    def answers(self, *words: str) -> bool:
        return not self.run(BIN / "kubectl", "--kubeconfig=kubeconfig", *words, must_work=False).returncode

    def create(self, *objects: Object) -> None:
        self.kubectl(
            "create", "-f-", given=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        )

    def get(self, *words: str) -> Object:
        found: Object = json.loads(self.kubectl("get", "-ojson", *words))
        return found

    def eventually(self, holds: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while not holds():
            if time.monotonic() > deadline:
                ends = [f"{log.name}: {log.read_text()[-600:]}" for log in self.folder.glob("*.log")]
                self.test.fail("\n".join(["it never came about", *ends]))
            time.sleep(0.3)
