import socket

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
