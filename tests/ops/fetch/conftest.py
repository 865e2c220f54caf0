import os
import socket
from pathlib import Path

import pytest

from tests.ops.fetch import servers
from tests.support import step


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch, tmp_path_factory):
    """No test may find the developer's credentials, or reach a real service."""
    for name in os.environ:
        if (
            name.upper().startswith(("AWS_", "GOOGLE_", "HF_", "FSSPEC_"))
            or "PROXY" in name.upper()
        ):
            monkeypatch.delenv(name)
    nowhere = f"http://{servers.HOST}:{servers.free_ports(1)[0]}"
    settings = {
        "HOME": tmp_path_factory.mktemp("home"),
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": servers.KEY,
        "AWS_SECRET_ACCESS_KEY": servers.SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "NO_GCE_CHECK": "true",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        **dict.fromkeys(("AWS_ENDPOINT_URL", "HF_ENDPOINT", "STORAGE_EMULATOR_HOST"), nowhere),
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    resolve = socket.getaddrinfo

    def resolve_loopback(host, *arguments, **options):
        assert host == servers.HOST, f"a test reached for {host}"
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback)


@pytest.fixture
def web():
    with servers.serving(servers.Web()) as server:
        yield server


@pytest.fixture(scope="module")
def s3_port(tmp_path_factory, weed):
    with servers.seaweedfs(weed, tmp_path_factory.mktemp("s3")) as port:
        yield port


class Fetched:
    def __init__(self, result):
        self.stderr, self.steps = result.stderr, result.steps
        self.status, self.metrics = (self.steps["get"][key] for key in ("status", "metrics"))

    @property
    def folder(self):
        return Path(self.steps["get"]["outputs"]["files"])

    @property
    def files(self):
        found = (path for path in self.folder.rglob("*") if path.is_file())
        return {str(path.relative_to(self.folder)): path.read_bytes() for path in found}


@pytest.fixture
def fetch(project):
    def fetch(source, *options, expect=0, then=(), **params):
        project.write(step("get", "fetch", source=source, **params), *then)
        return Fetched(project.run(*options, expect=expect))

    return fetch
