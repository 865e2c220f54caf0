"""Against SeaweedFS, through a relay that counts what is downloaded."""

import os
import secrets

import pytest
import s3fs

from tests.ops.fetch import servers
from tests.ops.fetch.packing import tar, wav, written_text
from tests.support import step

pytestmark = pytest.mark.slow
MEGABYTE = 1 << 20


class Bucket:
    def __init__(self, port):
        self.name = f"speech-{secrets.token_hex(4)}"
        self.url = f"s3://{self.name}"
        endpoint = f"http://{servers.HOST}:{port}"
        self._files = s3fs.S3FileSystem(
            key=servers.KEY, secret=servers.SECRET, endpoint_url=endpoint
        )
        self._files.mkdir(self.name)

    def put(self, files):
        self._files.pipe({f"{self.name}/{name}": content for name, content in files.items()})

    def delete(self, name):
        self._files.rm_file(f"{self.name}/{name}")


@pytest.fixture
def bucket(s3_port):
    return Bucket(s3_port)


@pytest.fixture(autouse=True)
def relay(s3_port, loopback_only, monkeypatch):
    with servers.serving(servers.Relay(s3_port)) as relay:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{servers.HOST}:{relay.server_address[1]}")
        yield relay


def test_only_the_changed_object_is_fetched_again(project, bucket, relay, fetch):
    files = {f"ann/{name}.wav": os.urandom(MEGABYTE) for name in "abc"}
    bucket.put({f"corpus/{name}": content for name, content in files.items()})
    bucket.put({"corpus-2/other.wav": wav()})
    assert fetch(f"{bucket.url}/corpus").files == files
    assert fetch(f"{bucket.url}/corpus").status == "cached"

    files["ann/b.wav"] = os.urandom(MEGABYTE)
    del files["ann/c.wav"]
    bucket.put({"corpus/ann/b.wav": files["ann/b.wav"]})
    bucket.delete("corpus/ann/c.wav")
    relay.passed = 0
    fetched = fetch(f"{bucket.url}/corpus/")
    assert (fetched.files, fetched.metrics["processed"], fetched.metrics["reused"]) == (files, 1, 1)
    assert MEGABYTE < relay.passed < 1.1 * MEGABYTE
    left = fetched.stderr + written_text(project)
    assert servers.SECRET not in left
    assert servers.KEY not in left


@pytest.mark.parametrize("changes", [False, True])
def test_a_killed_download_continues_unless_its_object_changed(
    project, bucket, relay, fetch, changes
):
    files = {"a.wav": os.urandom(20 * MEGABYTE)}
    bucket.put({"c.tar": tar(files)})
    project.write(step("get", "fetch", source=f"{bucket.url}/c.tar"))
    relay.limit = 17 * MEGABYTE
    with project.spawn("run", project.recipe) as process:
        try:
            servers.wait_until(lambda: relay.passed >= relay.limit)
        finally:
            process.kill()
    assert not (project.out / "get/files").exists()

    if changes:
        files = {"a.wav": os.urandom(20 * MEGABYTE)}
        bucket.put({"c.tar": tar(files)})
    relay.passed, relay.limit = 0, float("inf")
    assert fetch(f"{bucket.url}/c.tar").files == files
    assert relay.passed // MEGABYTE == (20 if changes else 4)
    assert not list(project.out.rglob("download"))


def test_a_pattern_picks_objects(bucket, fetch):
    bucket.put({f"data/{name}-000.tar": tar({f"{name}.wav": wav()}) for name in ("test", "train")})
    assert fetch(f"{bucket.url}/data/train-*.tar").files == {"train.wav": wav()}


def test_a_wrong_path_or_secret_is_explained(project, bucket, fetch, monkeypatch):
    bucket.put({"a.wav": wav()})
    assert "nothing is there" in fetch(f"{bucket.url}/b.wav", expect=1).stderr
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    stderr = fetch(f"{bucket.url}/a.wav", expect=1).stderr
    assert "access is refused" in stderr
    assert "hunter2" not in stderr + written_text(project)
