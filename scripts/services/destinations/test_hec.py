import re
import select
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rig import PATIENCE_S, Rig, free_port, lines


class Forwarding(Rig):
    def test_a_collector_that_has_hung_is_named_at_the_stop_and_its_events_stay_queued(self):
        server = self.enterContext(socket.create_server(("127.0.0.1", 0)))
        server.settimeout(PATIENCE_S)
        url = f"hec://127.0.0.1:{server.getsockname()[1]}"
        self.append("app.log", lines("app", 0, 10))
        running = self.start("app.log", "--state", "state", "--to", url)
        self.enterContext(server.accept()[0])
        running.terminate()
        self.assertEqual(running.wait(PATIENCE_S), 1)
        self.assertEqual(self.said().count(f"{url}: did not stop within"), 1, self.said())
        self.assertTrue(self.has("state", queued=10))

    def test_nothing_is_lost_when_either_end_is_killed(self):
        url = f"hec://127.0.0.1:{free_port()}"
        token = "token = { env = 'FISHWEIR_TOKEN', ack = true }"
        self.append("far.toml", ["state = 'far'", "[[source]]", f"url = '{url}'", token])
        words = ["app.log", "--state", "near", "--to", f"{url}?ack=true"]

        def is_past(events):
            return any(row["read"] > events for row in self.rows("status", "--state", "far"))

        self.append("app.log", lines("app", 0, 40_000))
        far, near = self.start("-c", "far.toml"), self.start(*words)
        self.eventually(lambda: is_past(0))
        self.kill(far)
        self.append("app.log", lines("app", 40_000, 80_000))
        self.eventually(lambda: self.has_noticed_an_outage("near") and self.has("near", read=80_000))
        far = self.start("-c", "far.toml")
        self.eventually(lambda: is_past(40_000))
        self.kill(near)
        self.append("app.log", lines("app", 80_000, 100_000))
        self.fishweir("ingest", *words)
        self.stop(far)
        arrived = self.fishweir("cat", "--state", "far").stdout.splitlines()
        self.assertTrue(set(arrived) == set(lines("app", 0, 100_000)), len(arrived))


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.texts += re.findall('"event":"([^"]*)"', body.decode())
        self.send_response_only(200)
        self.send_header("Content-Length", "10")
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(b'{"code":0}')


class Proxy(BaseHTTPRequestHandler):
    """Leads every tunnel to that port of the loopback interface."""

    def do_CONNECT(self):
        with socket.create_connection(("127.0.0.1", int(self.path.split(":")[1]))) as far:
            self.send_response_only(200)
            self.end_headers()
            other = {self.connection: far, far: self.connection}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


class DefaultCertificate(Rig):
    """Like the one that Splunk makes for itself: RSA, version 1, and no alternative name."""

    def openssl(self, words):
        command = ["openssl", *words.split()]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=True).stdout

    def serve(self, version):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.maximum_version = version
        context.load_cert_chain(self.folder / "server.pem", self.folder / "server.key")
        return self.listen(Collector, context)

    def listen(self, handler, context=None):
        server = self.enterContext(ThreadingHTTPServer(("127.0.0.1", 0), handler))
        server.texts = []
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever).start()
        self.addCleanup(server.shutdown)
        return server

    def test_it_is_refused_with_its_fingerprint_and_accepted_once_that_is_pinned(self):
        self.openssl("req -x509 -newkey rsa:2048 -nodes -subj /CN=CommonCA -keyout ca.key -out ca.pem")
        # Later versions of OpenSSL make version 3 unless they are told.
        old = "-x509v1" if "-x509v1" in subprocess.getoutput("openssl req -help") else ""
        self.openssl("req -newkey rsa:2048 -nodes -subj /CN=DefaultCert -keyout server.key -out server.csr")
        sign = f"req {old} -config /dev/null" if old else "x509 -req"
        self.openssl(f"{sign} -in server.csr -CA ca.pem -CAkey ca.key -set_serial 1 -out server.pem")
        pin = self.openssl("x509 -in server.pem -noout -fingerprint -sha256").strip().split("=")[1]
        self.append("app.log", lines("app", 0, 20_000))
        for version in [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3]:
            server = self.serve(version)
            url = f"hec+tls://127.0.0.1:{server.server_port}?gzip=false"
            words = ["ingest", "app.log", "--state", version.name, "--to"]
            said = self.fishweir(*words, f"{url}&ca=ca.pem", status=1).stderr
            self.assertRegex(said, f"X.509 version 1.*fingerprint is {pin}")
            said = self.fishweir(*words, f"{url}&fingerprint={'00' * 32}", status=1).stderr
            self.assertIn("not a pinned one", said)
            self.assertEqual(server.texts, [])
            self.fishweir(*words, f"{url}&fingerprint={'00' * 32},{pin.lower()}")
            self.assertTrue(server.texts == lines("app", 0, 20_000), len(server.texts))

        proxy = f"http://127.0.0.1:{self.listen(Proxy).server_port}"
        direct = {name: it for name, it in self.environment.items() if not name.lower().endswith("_proxy")}
        self.environment = direct | {"HTTPS_PROXY": proxy}
        url = f"hec+tls://splunk.invalid:{server.server_port}?gzip=false&fingerprint={pin}"
        self.fishweir("ingest", "app.log", "--state", "proxied", "--to", url)
        self.assertEqual(len(server.texts), 40_000)
