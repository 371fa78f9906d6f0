"""What rsyslog makes of the destination's messages, with its default limits."""

import json
import os
import signal
import socket
import subprocess
from pathlib import Path

from rig import PATIENCE_S, Rig, free_port, is_listening, lines

ROOT = Path(os.environ["RSYSLOG"])
MODULES = next(ROOT.glob("usr/lib/*/rsyslog"))
PROPERTIES = ["rawmsg", "pri-text", "hostname", "app-name", "procid", "msgid", "structured-data", "msg"]
FORGED = "<34>1 2026-01-01T00:00:00Z other su - - - forged"


class Rsyslog(Rig):
    def setUp(self) -> None:
        super().setUp()
        self.port = free_port()
        self.environment["LD_LIBRARY_PATH"] = ":".join(map(str, [MODULES.parent, *ROOT.glob("lib/*")]))

    def serve(self, tls: bool = False) -> None:
        pair = self.folder / "pair.pem"
        files = " ".join(f'defaultNetstreamDriver{kind}File="{pair}"' for kind in ["CA", "Cert", "Key"])
        driver = 'streamDriver.name="ossl" streamDriver.mode="1" streamDriver.authMode="x509/certvalid"'
        members = " ".join(f'property(outname="{name}" name="{name}" format="jsonf")' for name in PROPERTIES)
        (self.folder / "rsyslog.conf").write_text(f"""
            global(workDirectory="{self.folder}" {files if tls else ""})
            module(load="imudp")
            module(load="imtcp" {driver if tls else ""})
            input(type="imudp" address="127.0.0.1" port="{self.port}" ruleset="keep")
            input(type="imtcp" address="127.0.0.1" port="{self.port}" ruleset="keep")
            template(name="json" type="list" option.jsonf="on") {{ {members} }}
            ruleset(name="keep" queue.type="direct") {{
                action(type="omfile" file="{self.folder}/kept" template="json")
            }}
            action(type="omfile" file="{self.folder}/log")
        """)
        settings = ["-n", "-iNONE", "-f", self.folder / "rsyslog.conf", "-M", MODULES]
        self.server = self.spawn(ROOT / "usr/sbin/rsyslogd", *settings)
        self.eventually(lambda: is_listening(self.port))

    def kept(self) -> list[dict[str, str]]:
        path = self.folder / "kept"
        return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []

    def wait_for(self, count: int) -> list[dict[str, str]]:
        self.eventually(lambda: len(self.kept()) >= count)
        return self.kept()

    def url(self, transport: str, options: str = "") -> str:
        return f"syslog+{transport}://127.0.0.1:{self.port}?{options}"

    def test_neither_a_newline_nor_a_long_line_forges_a_message(self) -> None:
        self.serve()
        long = "".join(f"{number}{FORGED}" for number in range(400))
        self.append("app.log", ["2026-03-04T05:06:07Z first", FORGED, f"2026-03-04T05:06:08Z {long}"])
        source = "[[source]]\npaths = ['app.log']\nhost = 'web1'\nmultiline = { start = '^2026' }\n"
        (self.folder / "app.toml").write_text(source)
        for run, url in enumerate([self.url("tcp"), self.url("tcp", "framing=lines"), self.url("udp")]):
            self.fishweir("ingest", "--config", "app.toml", "--state", f"state{run}", "--to", url)
            first, *parts = self.wait_for(4 * (run + 1))[4 * run :]
            self.assertEqual(first["msg"], f"2026-03-04T05:06:07Z first#012{FORGED}")
            self.assertEqual("".join(part["msg"] for part in parts), f"2026-03-04T05:06:08Z {long}")
        self.assertEqual({(it["hostname"], it["pri-text"]) for it in self.kept()}, {("web1", "user.info")})

    def test_a_route_templates_and_structured_data_over_tls(self) -> None:
        request = "req -x509 -newkey rsa:2048 -nodes -keyout pair.pem -out pair.pem -subj /CN=test"
        extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
        command = f"openssl {request} {extensions}".split()
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)
        self.serve(tls=True)
        self.append("app.log", ['{"level":"info"}', '{"level":"WARN","pid":7,"user":"a\\"] b"}'])
        url = self.url("tls", "facility=local3&app=shop-{index}&msgid={level}&structured_data=f%4032473")
        settings = f"[[source]]\npaths = ['app.log']\nparser = 'json'\n[[destination]]\nurl = '{url}'\n"
        settings += "where = \"level = 'WARN'\"\n"
        (self.folder / "app.toml").write_text(settings + "tls = { ca = 'pair.pem' }")
        self.fishweir("ingest", "--config", "app.toml", "--state", "state", status=1)
        (self.folder / "app.toml").write_text(settings + "tls = { ca = 'pair.pem', cert = 'pair.pem' }")
        self.fishweir("ingest", "--config", "app.toml", "--state", "state")
        [kept] = self.wait_for(1)
        header = [kept[name] for name in ["pri-text", "app-name", "procid", "msgid"]]
        self.assertEqual(header, ["local3.warning", "shop-main", "7", "WARN"])
        self.assertTrue(kept["structured-data"].endswith(' pid="7" user="a\\"\\] b"]'), kept)
        self.assertEqual(json.loads(kept["msg"])["user"], 'a"] b')

    def test_a_relay_changes_nothing(self) -> None:
        self.serve()
        port = free_port()
        relay = self.start(f"syslog+tcp://127.0.0.1:{port}", "--state", "state", "--to", self.url("tcp"))
        self.eventually(lambda: is_listening(port))
        messages = [
            '<165>1 2026-03-04T05:06:07.1+02:00 db1 app 1 ID7 [a@1 b="c"] café',
            "<38>Mar  4 05:06:07 gate sshd[81]: Accepted publickey",
        ]
        with socket.create_connection(("127.0.0.1", port)) as sender:
            sender.sendall("".join(message + "\n" for message in messages).encode())
        self.assertEqual([it["rawmsg"] for it in self.wait_for(2)], messages)
        self.stop(relay)

    def test_what_a_killed_server_had_not_read_is_sent_again(self) -> None:
        self.serve()
        self.append("app.log", lines("app", 0, 1000))
        sender = self.start("app.log", "--state", "state", "--to", self.url("tcp"))
        self.wait_for(1000)
        self.eventually(lambda: self.has("state", delivered=1000))
        # Its kernel still takes the connection, and acknowledges every byte.
        self.server.send_signal(signal.SIGSTOP)
        self.append("app.log", lines("app", 1000, 1100))
        self.eventually(lambda: self.has("state", queued=100))
        self.eventually(self.has_unread_bytes)
        self.kill(self.server)
        self.eventually(lambda: self.has_noticed_an_outage("state"))
        self.serve()
        self.wait_for(1100)
        self.eventually(lambda: self.has("state", delivered=1100))

        self.server.terminate()
        self.server.wait(PATIENCE_S)
        self.append("app.log", lines("app", 1100, 20_000))
        self.eventually(lambda: self.has("state", queued=18_900))
        self.kill(sender)
        self.serve()
        self.fishweir("ingest", "app.log", "--state", "state", "--to", self.url("tcp"))
        self.assertTrue([it["msg"] for it in self.wait_for(20_000)] == lines("app", 0, 20_000))

    def has_unread_bytes(self) -> bool:
        sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
        return any(it[1].endswith(f":{self.port:04X}") and int(it[4][-8:], 16) > 1000 for it in sockets)
