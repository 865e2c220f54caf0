"""The shared cache on SeaweedFS's S3 gateway."""

import os

import pytest

from tests.ops.fetch import servers
from tests.ops.fetch.conftest import loopback_only, s3_port  # noqa: F401
from tests.ops.fetch.test_s3 import Bucket
from tests.runner.test_shared_cache import check_sharing, clone, origins  # noqa: F401


@pytest.mark.slow
def test_sharing_through_a_bucket(project, clone, s3_port, monkeypatch):  # noqa: F811
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{servers.HOST}:{s3_port}")
    location = f"{Bucket(s3_port).url}/team"
    check_sharing(project, clone, location)

    profiled = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    imports = clone.call("run", clone.recipe, "--cache", location, env=profiled).stderr
    assert "msgspec" in imports
    assert "fsspec" not in imports

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    refused = clone.run("--cache", location, "--out", "other")
    assert (origins(refused), refused.stderr.count("warning")) == (["ran"] * 4, 1)
    assert "hunter2" not in refused.stderr
