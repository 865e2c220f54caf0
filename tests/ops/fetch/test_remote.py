import hashlib
import os
import ssl
import subprocess

import pytest
import yaml

from tests.ops.fetch import servers
from tests.ops.fetch.packing import tar, wav, written_text
from tests.support import step
from voxrecipe.runner.api import query_digest, without_secrets

FILES = {"ann/a.wav": wav(0), "bob/b.wav": wav(1)}
ARCHIVE = tar(FILES, "gz")
DIGEST = hashlib.sha256(ARCHIVE).hexdigest()


def test_a_download_is_locked_and_fetched_again_only_when_it_changes(project, web, fetch):
    web.files["my corpus.tar.gz"], url = ARCHIVE, f"{web.url}/my%20corpus.tar.gz"
    assert fetch(url).files == FILES
    locked = yaml.safe_load(project.recipe.with_suffix(".lock").read_text())["steps"]["get"]
    assert (locked["params"]["source"], locked["revisions"]) == (url, {"sha256": DIGEST})
    assert (fetch(url, "--locked").status, len(web.downloads)) == ("cached", 1)

    web.files["my corpus.tar.gz"] = tar({"c.wav": wav(2)}, "gz")
    assert "the content of source differs" in project.run("--locked", expect=2).stderr
    assert fetch(url).files == {"c.wav": wav(2)}


def test_sha256_is_checked_and_then_needs_no_server(web, fetch):
    web.files["c.tgz"], url = ARCHIVE, f"{web.url}/c.tgz"
    assert f"its sha256 is {DIGEST}, not 0000" in fetch(url, sha256="0" * 64, expect=1).stderr
    assert fetch(url, sha256=DIGEST.upper()).files == FILES
    web.refusal = 403
    assert fetch(url, sha256=DIGEST.upper()).status == "cached"


def test_an_earlier_download_serves_while_the_server_is_down(web, fetch):
    web.files["c.tgz"], web.refusal, url = ARCHIVE, 503, f"{web.url}/c.tgz"
    assert "does not answer" in fetch(url, expect=1).stderr
    web.refusal = None
    fetch(url)
    web.shutdown()
    web.server_close()
    offline = fetch(url)
    assert (offline.status, offline.files) == ("cached", FILES)
    assert "Going on with the earlier download" in offline.stderr


@pytest.mark.parametrize(
    ("has_ranges", "has_etags", "resumes"),
    [(True, True, True), (False, True, False), (True, False, False)],
)
def test_a_broken_connection_is_continued_where_that_is_safe(
    web, fetch, has_ranges, has_etags, resumes
):
    web.files["a.wav"] = content = os.urandom(50_000)
    web.has_ranges, web.has_etags, web.breaks_after = has_ranges, has_etags, 20_000
    fetched = fetch(f"{web.url}/a.wav", expect=0 if has_etags else 1)
    if not has_etags:  # A change could not be seen, so the content must be pinned.
        digest = hashlib.sha256(content).hexdigest()
        assert f"set sha256: {digest}" in fetched.stderr
        fetched = fetch(f"{web.url}/a.wav", sha256=digest)
    assert fetched.files == {"a.wav": content}
    assert [start for _, start in web.downloads] == [0, 20_000 if resumes else 0]


def test_a_range_of_shards(web, fetch):
    web.files = {f"s-00{n}.tar": tar({f"{n}.wav": wav(n)}) for n in range(3)}
    assert sorted(fetch(f"{web.url}/s-{{000..002}}.tar").files) == ["0.wav", "1.wav", "2.wav"]
    assert "s-003.tar): nothing is there" in fetch(f"{web.url}/s-{{000..003}}.tar", expect=1).stderr


@pytest.mark.parametrize("refusal", [None, 403, 404, 418, 500])
def test_a_login_or_a_signature_in_a_url_reaches_no_file_or_log(project, web, fetch, refusal):
    web.files["c.tgz"], web.refusal = ARCHIVE, refusal
    url = web.url.replace("//", "//ann:hunter2@") + "/c.tgz?Expires=1&Signature=hunter3"
    fetched = fetch(url, expect=1 if refusal else 0)
    assert "hunter" not in fetched.stderr + str(fetched.steps) + written_text(project)
    assert web.authorizations == {"Basic YW5uOmh1bnRlcjI="}


@pytest.mark.parametrize(
    "query", ["?hunter2", "?name=my corpus&key=hunter2", "?a b hunter2", "#hunter2"]
)
@pytest.mark.parametrize("refusal", [None, 403])
def test_no_kind_of_query_reaches_a_file_a_log_or_the_cache(project, web, query, refusal):
    web.files["c.tgz"], web.refusal, url = ARCHIVE, refusal, f"{web.url}/c.tgz{query}"
    swept = step("all", "fetch", source="${matrix.url}") | {"matrix": {"url": [url, f"{url}3"]}}
    project.write(step("get", "fetch", source=url), swept)
    result = project.run("--cache=cache", expect=int(bool(refusal)))
    written = [path for path in project.folder.rglob("*") if path != project.recipe]
    assert not any("hunter" in str(path) for path in written)
    assert not any(path.is_file() and b"hunter" in path.read_bytes() for path in written)
    assert "hunter" not in result.stderr + result.stdout


def test_another_query_is_another_source_unless_it_is_only_a_signature(project, web, fetch):
    web.files["c.tgz"], url = ARCHIVE, f"{web.url}/c.tgz"
    fetch(f"{url}?part=1&X-Amz-Date=1&X-Amz-Signature=a")
    assert fetch(f"{url}?part=1&X-Amz-Date=2&X-Amz-Signature=b", "--locked").status == "cached"
    project.write(step("get", "fetch", source=f"{url}?part=2"))
    assert "the content of source differs" in project.run("--locked", expect=2).stderr
    assert (fetch(f"{url}?part=2").status, len(web.downloads)) == ("ran", 2)
    web.refusal = 503
    assert fetch(f"{url}?part=2").status == "cached"
    assert "does not answer" in fetch(f"{url}?part=3", expect=1).stderr


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://KEY:ab/cd+e@bucket/c.tar", "s3://bucket/c.tar"),
        ("https://ann:pass word@host/c.tar", "https://host/c.tar"),
        ("https://host:8080/models/a@v2/c.tar", "https://host:8080/models/a@v2/c.tar"),
        ("hf://datasets/ann/speech@main/c.tar", "hf://datasets/ann/speech@main/c.tar"),
    ],
)
def test_a_login_is_told_from_a_revision(url, shown):
    assert without_secrets(url) == shown


def test_azures_short_fields_are_a_signature_only_beside_one():
    assert query_digest("https://h/c?sv=1&sr=b&sp=r&sig=x") == ""
    assert query_digest("https://h/c?sr=16000") not in ("", query_digest("https://h/c?sr=8000"))


def test_a_url_given_to_another_op_says_to_use_fetch(project):
    project.write(step("audio", "resample", input="s3://b/c?token=hunter2"))
    for command in (["validate", project.recipe], ["audit", "s3://b/c?token=hunter2"]):
        stderr = project.cli(*command, expect=2).stderr
        assert "s3://b/c?... is a URL" in stderr
        assert '"fetch"' in stderr
        assert "hunter2" not in stderr


def test_validate_asks_no_server_and_names_an_unknown_scheme(project, web):
    project.write(step("get", "fetch", source=f"{web.url}/c.tgz"))
    project.cli("validate", project.recipe)
    assert not web.authorizations
    project.write(step("get", "fetch", source=f"ftp://{servers.HOST}/c.tgz"))
    assert "cannot fetch from ftp://" in project.cli("validate", project.recipe, expect=2).stderr


def test_gcs(web, fetch, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", web.url)
    web.files = {f"corpus/{name}": content for name, content in FILES.items()}
    assert fetch("gs://speech/corpus", anonymous=True).files == FILES
    web.files["corpus/ann/a.wav"], web.downloads = wav(5), []
    assert fetch("gs://speech/corpus", anonymous=True).files["ann/a.wav"] == wav(5)
    assert web.downloads == [("corpus/ann/a.wav", 0)]


@pytest.mark.slow
@pytest.mark.parametrize(("path", "name"), [("", "data/c.wav"), ("/data/*.wav", "c.wav")])
def test_the_hub(project, web, monkeypatch, path, name):
    """In a process of its own, since the hub's client reads its settings on import."""
    monkeypatch.setenv("HF_ENDPOINT", web.url)
    monkeypatch.setenv("HF_TOKEN", "hf_hunter2")
    web.files = {".gitattributes": b"", "data/c.wav": wav(0), "data/d.wav": wav(1)}
    project.write(step("get", "fetch", source=f"hf://{servers.REPOSITORY}{path}"))
    project.call("run", project.recipe)
    web.files["data/c.wav"], web.downloads = wav(2), []
    result = project.call("run", project.recipe, "--json")
    assert (project.out / "get/files" / name).read_bytes() == wav(2)
    assert (result.steps["get"]["metrics"]["files"], web.downloads) == (2, [("data/c.wav", 0)])
    assert "Bearer hf_hunter2" in web.authorizations
    assert "hunter2" not in result.stderr + written_text(project)


@pytest.mark.slow
def test_https_needs_a_trusted_certificate(project, tmp_path_factory, monkeypatch):
    pem = tmp_path_factory.mktemp("tls") / "server.pem"
    request = (
        f"req -x509 -nodes -newkey rsa:2048 -subj /CN=t -addext subjectAltName=IP:{servers.HOST}"
    )
    command = ["openssl", *request.split(), "-keyout", pem, "-out", pem]
    subprocess.run(command, check=True, capture_output=True)
    context, web = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), servers.Web()
    context.load_cert_chain(pem)
    web.socket, web.files = context.wrap_socket(web.socket, server_side=True), {"c.tgz": ARCHIVE}
    project.write(step("get", "fetch", source=web.url.replace("http", "https") + "/c.tgz"))
    with servers.serving(web):
        assert "is not trusted" in project.call("run", project.recipe, expect=1).stderr
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        project.call("run", project.recipe)
    assert (project.out / "get/files/ann/a.wav").read_bytes() == wav(0)
