"""ClickHouse's engine behind as much of its HTTP interface as fishweir uses.

usage: clickhouse_front.py FOLDER PORT

The engine itself inflates and parses each insert. The one user is ann, with the password sesame. While
FOLDER/mute exists, an insert is carried out and never answered, and FOLDER/muted is made.
"""

import base64
import signal
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from chdb.session import Session

FOLDER = Path(sys.argv[1])
ENGINE = Session(str(FOLDER / "data"))
TURN = threading.Lock()
AUTHORIZATION = "Basic " + base64.b64encode(b"ann:sesame").decode()


def run(options: dict[str, str], body: bytes, encoding: str) -> bytes:
    del options["wait_end_of_query"]
    if "query" not in options:
        parameters = {key.removeprefix("param_"): value for key, value in options.items()}
        return bytes(ENGINE.query(body.decode(), "TabSeparated", params=parameters).bytes())
    head, tail = options.pop("query").rsplit(" FORMAT ", 1)
    settings = ", ".join(f"{key} = '{value}'" for key, value in options.items())
    data = FOLDER / "body"
    data.write_bytes(body)
    ENGINE.query(f"{head} FROM INFILE '{data}' COMPRESSION '{encoding}' SETTINGS {settings} FORMAT {tail}")
    return b""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        options = dict(parse_qsl(urlsplit(self.path).query, keep_blank_values=True))
        is_insert = "query" in options
        if self.headers["Authorization"] != AUTHORIZATION:
            return self.reply(403, b"Code: 516. DB::Exception: Authentication failed")
        try:
            with TURN:
                result = run(options, body, self.headers.get("Content-Encoding", "none"))
        except RuntimeError as error:
            return self.reply(500, str(error).encode())
        if is_insert and (FOLDER / "mute").exists():
            (FOLDER / "muted").touch()
            self.rfile.read()
            self.close_connection = True
            return None
        return self.reply(200, result)

    def reply(self, status: int, body: bytes) -> None:
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler).serve_forever()
    finally:
        TURN.acquire()
        ENGINE.close()


if __name__ == "__main__":
    main()
