"""Paths as people write them."""

import hashlib
import os
import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

from voxrecipe.runner.contract.errors import UsageError

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_URL = re.compile(r"[a-z][a-z0-9+]+://", re.IGNORECASE)
_LOGIN = re.compile(r"(?<=://)(?:[^/?\n]*|[^/:\s]+:(?!\d+/)[^@?\s]*)@")  # A key may hold a slash.
_QUERY = re.compile(r"(://[^?#\n]*[?#])(?!\.\.\.(\s|:|$)).+")
_SIGNATURE = re.compile(
    r"(x-amz-[\w-]+|x-goog-[\w-]+|awsaccesskeyid|googleaccessid|key-pair-id|expires|policy"
    r"|signature|(access_)?token)=",
    re.IGNORECASE,
)
"""The fields by which S3, GCS and CloudFront grant access. They choose no content."""
_AZURE_SIGNATURE = re.compile(r"s[a-z]{1,4}=")
_FILE_SUFFIXES = (".bin", ".ckpt", ".gguf", ".json", ".onnx", ".pt", ".pth", ".safetensors")


def absolute(text: str, folder: Path) -> Path:
    return Path(os.path.abspath(folder / os.path.expanduser(text)))


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def without_secrets(text: str) -> str:
    """Takes out each URL's login, and its query to the end of the line: it may have spaces."""
    return _QUERY.sub(r"\1...", _LOGIN.sub("", text)) if "://" in text else text


def query_digest(url: str) -> str:
    """Tells `?id=1` from `?id=2`, and is empty for a query that is only a signature."""
    address, _, query = url.partition("?")
    signature = _AZURE_SIGNATURE if "&sig=" in f"&{query}" else _SIGNATURE
    if not (fields := [each for each in query.split("&") if each and not signature.match(each)]):
        return ""
    # It goes into git, and the query may be a short secret, so guessing must be slow.
    secret, salt = os.fsencode("&".join(fields)), os.fsencode(without_secrets(address))
    return hashlib.pbkdf2_hmac("sha256", secret, salt, 100_000).hex()[:8]


def needs_fetching(url: str) -> str:
    return (
        f"{without_secrets(url)} is a URL, not a local path. Download it in a step with the op "
        '"fetch", and give ${steps.ID.files} of that step.'
    )


def is_hub_id(text: str, folder: Path = Path()) -> bool:
    """`owner/name`, unless it is a path that exists or one that was evidently mistyped.

    `hf://owner/name/file` names one file on the hub.
    """
    if text.startswith("hf://"):
        return True
    if not _HUB_ID.fullmatch(text) or text.endswith(_FILE_SUFFIXES):
        return False
    return not os.path.exists(folder / text)


def not_found(path: Path) -> str:
    """Say that `path` is missing, and suggest a neighbour of its first missing part."""
    missing = path
    while missing != missing.parent and not os.path.exists(missing.parent):
        missing = missing.parent
    try:
        close = get_close_matches(missing.name, os.listdir(missing.parent), n=1)
    except (OSError, ValueError):
        close = []
    if close and close[0] != missing.name:
        return f'{path} does not exist. Did you mean "{missing.with_name(close[0])}"?'
    return f"{path} does not exist. Check the path, and that its drive is mounted."


def require_paths(paths: Iterable[str | Path]) -> None:
    """For a command: refuse to start unless all of its inputs exist."""
    if missing := [str(path) for path in paths if not os.path.exists(path)]:
        faults = (needs_fetching(p) if is_url(p) else not_found(Path(p)) for p in missing)
        raise UsageError("\n".join(faults))
