"""A web application that logs JSON lines. usage: app.py PORT LOG"""

import json
import sys
from datetime import datetime, timezone
from http.server import BaseHTTPRequestHandler, HTTPServer

ANSWERS = {"missing": (404, "WARN"), "fail": (500, "ERROR")}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, level = ANSWERS.get(self.path.split("/")[1], (200, "INFO"))
        line = {"time": datetime.now(timezone.utc).isoformat(), "level": level, "path": self.path}
        print(json.dumps(line), file=log, flush=True)
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


with open(sys.argv[2], "a") as log:
    HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
