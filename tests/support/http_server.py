"""A service for the example control plane to run: `python http_server.py FOLDER VERSION`.

It is slow to start and dies at once when signalled, so only the control plane can keep requests
from failing. It answers 500 if its version is "broken" or FOLDER holds `sick-ALLOCATION`, and
exits once FOLDER has no file called `alive`.
"""

import os
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def main(folder, version):
    sick = folder / f"sick-{os.environ['FAIRPACK_ALLOCATION']}"

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            time.sleep(float(self.path.partition("seconds=")[2] or 0))
            self.answer(500 if version == "broken" or sick.exists() else 200, version)

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            self.answer(201, f"{self.path} {self.headers['X-Note']} {body}")

        def answer(self, status, text):
            self.send_response_only(status)
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text.encode())

    class Server(ThreadingHTTPServer):
        request_queue_size = 64
        timeout = 0.5

    time.sleep(0.3)
    server = Server(("127.0.0.1", int(os.environ["FAIRPACK_PORT_HTTP"])), Handler)
    while (folder / "alive").exists():
        server.handle_request()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
