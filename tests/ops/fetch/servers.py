"""Servers on loopback: SeaweedFS for S3, and small stand-ins for the web, the hub and GCS."""

import hashlib
import json
import select
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

HOST = "127.0.0.1"
KEY, SECRET = "dummy-key", "dummy-secret-4f1c"
REPOSITORY = "datasets/ann/speech"


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.05)


def free_ports(number):
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(number)]
        return [server.getsockname()[1] for server in servers]


def is_listening(port):
    with suppress(OSError), socket.create_connection((HOST, port), 1):
        return True
    return False


@contextmanager
def seaweedfs(program, folder):
    """Yields the port of its S3 gateway."""
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = ("master", "volume", "filer", "s3")
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        *(program, "server", "-s3", f"-dir={folder}", f"-ip={HOST}", f"-ip.bind={HOST}"),
        *(f"-{name}={port}" for name, port in ports.items()),
        *("-s3.config=s3.json", "-s3.port.iceberg=0", "-master.telemetry=false"),
        *("-master.raftHashicorp", "-master.volumeSizeLimitMB=256", "-volume.max=64"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
    ]
    with (folder / "log").open("wb") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        wait_until(lambda: server.poll() is not None or is_listening(ports["s3.port"]))
        assert server.poll() is None, (folder / "log").read_text()
        yield ports["s3.port"]
    finally:
        server.kill()
        server.wait()


@contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to `port`, counts the bytes that come back, and stalls at `limit`."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__((HOST, 0), _Relaying)
        self.port, self.passed, self.limit = port, 0, float("inf")


class _Relaying(socketserver.BaseRequestHandler):
    def handle(self):
        relay, client = self.server, self.request
        with suppress(OSError), socket.create_connection((HOST, relay.port)) as server:
            while True:
                ends = [client, server] if relay.passed < relay.limit else [client]
                for end in select.select(ends, [], [])[0]:
                    if not (data := end.recv(1 << 16)):
                        return
                    (server if end is client else client).sendall(data)
                    relay.passed += len(data) if end is server else 0


class Web(ThreadingHTTPServer):
    """Serves `files` plainly, as the hub's dataset `REPOSITORY`, and as GCS's bucket `speech`."""

    def __init__(self):
        super().__init__((HOST, 0), _Answering)
        self.url = f"http://{HOST}:{self.server_port}"
        self.files = {}
        self.downloads = []
        """The name and the first byte of each."""
        self.authorizations = set()
        self.has_ranges, self.has_etags, self.refusal, self.breaks_after = True, True, None, None

    def handle_error(self, request, address):
        """A client may hang up at any time."""


class _Answering(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        web, url = self.server, urlsplit(self.path)
        path = unquote(url.path)
        web.authorizations.add(self.headers["Authorization"])
        versions = {name: hashlib.sha1(data).hexdigest() for name, data in web.files.items()}
        if web.refusal:
            self.send_error(web.refusal)
        elif path.startswith(f"/api/{REPOSITORY}"):
            self._hub(path, versions)
        elif path.startswith("/storage/v1/b/speech/o"):
            self._gcs(path, parse_qs(url.query).get("prefix", [""])[0], versions)
        else:
            name = path.removeprefix(f"/{REPOSITORY}/resolve/main")
            self._file(name.removeprefix("/download/storage/v1/b/speech/o")[1:], versions)

    do_HEAD = do_GET

    def _hub(self, path, versions):
        if "/tree/main" not in path:
            return self._json({"id": "ann/speech"})
        folder = path.partition("/tree/main")[2].strip("/")
        entries = [
            {"type": "file", "path": name, "size": len(self.server.files[name]), "oid": version}
            for name, version in versions.items()
        ]
        folders = {name.rpartition("/")[0] for name in versions} - {""}
        entries += ({"type": "directory", "path": name, "oid": "0"} for name in folders)
        if "recursive=true" in self.path.lower():
            below = f"{folder}/".lstrip("/")
            return self._json([each for each in entries if each["path"].startswith(below)])
        return self._json([each for each in entries if each["path"].rpartition("/")[0] == folder])

    def _gcs(self, path, prefix, versions):
        items = {
            name: {
                "kind": "storage#object",
                "bucket": "speech",
                "name": name,
                "size": str(len(self.server.files[name])),
                "generation": str(int(version[:8], 16)),
            }
            for name, version in versions.items()
        }
        if name := path.removeprefix("/storage/v1/b/speech/o").strip("/"):
            return self._json(items[name]) if name in items else self.send_error(404)
        found = [item for name, item in items.items() if name.startswith(prefix)]
        return self._json({"kind": "storage#objects", "items": found})

    def _json(self, value):
        self._send(200, json.dumps(value).encode(), {"Content-Type": "application/json"})

    def _file(self, name, versions):
        web = self.server
        if name not in web.files:
            return self.send_error(404)
        data, headers = web.files[name], {"ETag": versions[name]} if web.has_etags else {}
        wanted = self.headers["Range"] if web.has_ranges else None
        start, _, last = (wanted or "0-").removeprefix("bytes=").partition("-")
        if self.command == "GET":
            web.downloads.append((name, int(start)))
        body = data[int(start) : int(last or len(data)) + 1]
        return self._send(206 if wanted else 200, body, headers)

    def _send(self, status, body, headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            most, self.server.breaks_after = self.server.breaks_after, None
            self.wfile.write(body[:most])
            time.sleep(0.5 if most else 0)  # The client drops what it has not read by the break.
