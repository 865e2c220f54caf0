"""What a recipe can ask of `fetch`."""

import os
from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta

from voxrecipe.runner.api import (
    Params,
    PositiveFloat,
    PositiveInt,
    Problem,
    is_url,
    list_files,
    missing_extra,
    param,
    source,
)

_SCHEMES = {
    "https": ("aiohttp", "fetch"),
    "http": ("aiohttp", "fetch"),
    "s3": ("s3fs", "s3"),
    "gs": ("gcsfs", "gcs"),
    "hf": None,
    "file": None,
}
"""The module that each needs, and the extra that brings it."""


class FetchParams(Params, kw_only=True, frozen=True):
    source: Annotated[
        str,
        source(
            "An `https://`, `s3://`, `gs://` or `hf://` URL, an archive, or parquet files or "
            "their folder.",
            url=True,
        ),
    ]
    sha256: Annotated[
        Annotated[str, Meta(pattern=r"^[0-9a-fA-F]{64}$")] | None,
        param("What the download must hash to. For several files, as the lock file gives it."),
    ] = None
    audio_column: Annotated[
        str | None, param("The parquet column to unpack. Needed if several may hold audio.")
    ] = None
    max_unpacked_gb: Annotated[
        PositiveFloat | None,
        param(
            "Refuse an archive that expands past this. If null, 20 times its size, or 0.25 GB "
            "if that is more.",
            affects_result=False,
        ),
    ] = None
    anonymous: Annotated[
        bool, param("Look for no credentials, as for a public bucket.", affects_result=False)
    ] = False
    workers: Annotated[PositiveInt, param("Files to download at once.", affects_result=False)] = 4


def scheme_of(url: str) -> str:
    return url.partition("://")[0].lower()


def check(params: FetchParams) -> Iterator[Problem]:
    names = [params.source.partition("?")[0]]
    if not is_url(params.source):
        names = list_files(params.source) if os.path.isdir(params.source) else names
    elif (scheme := scheme_of(params.source)) not in _SCHEMES:
        known = ", ".join(f"{each}://" for each in _SCHEMES)
        yield Problem(f"cannot fetch from {scheme}://, only from {known}", "source")
    elif needs := _SCHEMES[scheme]:
        yield from missing_extra(*needs, "source")
    if any(name.endswith(".parquet") for name in names):
        yield from missing_extra("pyarrow", "fetch", "source")
