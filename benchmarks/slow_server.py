"""Serves a folder on loopback with 30 ms of latency and 50 MB/s for each connection, and prints its URL."""

import os
import re
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

LATENCY, RATE, STEP = 0.030, 50e6, 1 << 19
sent: list[int] = []


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_: object) -> None:
        pass

    def reply(self, status: int, length: int, **headers: str) -> None:
        self.send_response(status)
        for name, value in (headers | {"Content_Length": str(length)}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def do_GET(self) -> None:
        if self.path == "/traffic":
            report = f"{len(sent)} request{'s' * (len(sent) != 1)}, {sum(sent) / 1000:,.0f} kB".encode()
            sent.clear()
            self.reply(200, len(report))
            self.wfile.write(report)
            return
        time.sleep(LATENCY)
        path = Path(sys.argv[1], urlsplit(self.path).path.lstrip("/"))
        if not path.is_file():
            sent.append(0)
            self.reply(404, 0)
            return
        size, asked = path.stat().st_size, re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start, stop = (int(asked[1]), min(int(asked[2] or size) + 1, size)) if asked else (0, size)
        where = {"Content_Range": f"bytes {start}-{stop - 1}/{size}"} if asked else {}
        self.reply(
            206 if asked else 200, stop - start, ETag=f'"{path.stat().st_mtime_ns}"', Accept_Ranges="bytes", **where
        )
        if self.command == "HEAD":
            start = stop
        sent.append(stop - start)
        began, at = time.monotonic(), start
        with open(path, "rb") as file:
            while at < stop:
                count = min(STEP, stop - at)
                time.sleep(max(began + (at + count - start) / RATE - time.monotonic(), 0))
                at += os.sendfile(self.connection.fileno(), file.fileno(), at, count)

    do_HEAD = do_GET


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_: object) -> None:
        """Clients hang up once they have what they want."""


if __name__ == "__main__":
    with Server(("127.0.0.1", 0), Handler) as server:
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
