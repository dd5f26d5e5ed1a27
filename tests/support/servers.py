"""Real servers on loopback, each for the length of a `with` block."""

import os
import shutil
import socket
import stat
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
AZURITE = Path(__file__).resolve().parents[2] / ".venvs/azurite/node_modules/.bin/azurite-blob"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def connections_to(url):
    """How many sockets this process has open to that server."""
    address, count = ("127.0.0.1", urlsplit(url).port), 0
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                with socket.socket(fileno=os.dup(descriptor)) as copy:
                    count += copy.getpeername() == address
    return count


@contextmanager
def _process(command, port):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            for _ in range(1200):
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                assert process.poll() is None, f"{command[0]} did not start"
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def python_server(root):
    """`python -m http.server`, which ignores Range."""
    port = free_port()
    return _process([sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", str(root), str(port)], port)


@contextmanager
def nginx(root, directives=""):
    port = free_port()
    with tempfile.TemporaryDirectory() as home:
        temporary = "".join(
            f"{kind}_temp_path {home};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        Path(home, "nginx.conf").write_text(
            f"daemon off; master_process off; pid {home}/pid; events {{}}"
            f"http {{ {temporary} access_log off; sendfile on; keepalive_requests 100000;"
            f'server {{ listen 127.0.0.1:{port}; root "{root}"; {directives} }} }}'
        )
        with _process([NGINX, "-e", "stderr", "-c", f"{home}/nginx.conf"], port) as url:
            yield url


@contextmanager
def moto():
    """Yields the `storage_options` for an S3 server that has the bucket `bucket`."""
    import s3fs

    port = free_port()
    with _process([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], port) as url:
        options = {
            "key": "dummy",
            "secret": "dummy",
            "endpoint_url": url,
            "client_kwargs": {"region_name": "eu-west-1"},
        }
        s3fs.S3FileSystem(**options).mkdir("bucket")
        yield options


@contextmanager
def azurite():
    """Yields the `storage_options` for Microsoft's emulator of Blob Storage."""
    port, key = free_port(), "ZHVtbXk="
    command = [AZURITE, "--blobHost", "127.0.0.1", "--blobPort", str(port), "--inMemoryPersistence", "--silent"]
    with _process(
        ["env", f"AZURITE_ACCOUNTS=dummy:{key}", *command, "--disableTelemetry", "--skipApiVersionCheck"], port
    ) as url:
        yield {"connection_string": f"AccountName=dummy;AccountKey={key};BlobEndpoint={url}/dummy;"}


@contextmanager
def gcs_emulator():
    """Yields the `storage_options` for an emulator of Cloud Storage that has the bucket `bucket`."""
    port = free_port()
    command = [
        sys.executable,
        "-m",
        "gcp_storage_emulator",
        "start",
        "-H",
        "127.0.0.1",
        "--port",
        str(port),
        "-M",
        "-q",
    ]
    with _process([*command, "--default-bucket", "bucket"], port) as url:
        yield {"token": "anon", "endpoint_url": url, "project": "dummy"}


@dataclass
class Exchange:
    """A request, and the correct reply to it, which a fault may then spoil."""

    number: int
    path: str
    query: str
    request: dict
    file: bytes = b""
    start: int = 0
    status: int = 404
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    #: Send only this much of the body, then wait `stall` seconds, then drop the connection.
    cut: int | None = None
    stall: float = 0

    def part(self, start, stop):
        self.status, self.start, self.body = 206, start, self.file[start:stop]
        self.headers["Content-Range"] = f"bytes {start}-{start + len(self.body) - 1}/{len(self.file)}"

    def whole(self):
        self.status, self.body = 200, self.file
        self.headers.pop("Content-Range", None)

    def refuse(self, status, **headers):
        self.status, self.body = status, b"no"
        self.headers = {name.replace("_", "-"): value for name, value in headers.items()}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.do_GET() if self.server.answers_head else self.send_error(501)

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        with server.lock:
            exchange = Exchange(len(server.log), url.path, url.query, {k.lower(): v for k, v in self.headers.items()})
            server.log.append(exchange)
        path = server.root / unquote(url.path).lstrip("/")
        if path.is_file():
            exchange.file = server.contents(path)
            exchange.headers["ETag"] = f'"{hash(exchange.file)}"'
            exchange.whole()
            if "range" in exchange.request:
                first, last = map(int, exchange.request["range"].removeprefix("bytes=").split("-"))
                exchange.part(first, last + 1) if first < len(exchange.file) else exchange.refuse(416)
        server.fault(exchange)
        headers = {"Content-Length": len(exchange.body)} | exchange.headers
        self.close_connection = exchange.cut is not None or headers["Content-Length"] is None
        self.send_response(exchange.status)
        for name, value in headers.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(exchange.body[: exchange.cut])
        server.stopping.wait(exchange.stall)


class FaultServer(ThreadingHTTPServer):
    """Serves ranges of the files in `root` correctly, unless `fault(exchange)` changes a reply."""

    request_queue_size = 128
    #: Signed links refuse HEAD, so by default this does too.
    answers_head = False

    def __init__(self, root, fault=lambda exchange: None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.fault, self.log = Path(root), fault, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock, self.stopping, self._files = threading.Lock(), threading.Event(), {}

    def contents(self, path):
        key = path, path.stat().st_mtime_ns, path.stat().st_size, path.stat().st_ino
        if key not in self._files:
            self._files[key] = path.read_bytes()
        return self._files[key]

    @property
    def bytes_sent(self):
        return sum(len(exchange.body[: exchange.cut]) for exchange in self.log)

    def handle_error(self, *_):
        """Clients hang up on purpose."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self.shutdown()
        self.server_close()
