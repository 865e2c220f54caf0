"""`fetch`: a remote or packed corpus to a folder of files."""

from voxrecipe.ops.fetch.params import FetchParams, check
from voxrecipe.ops.kinds import DATASET
from voxrecipe.runner.api import Highlight, Op, Outcome, Output, Step, is_url


def _run(params: FetchParams, step: Step) -> Outcome:
    from voxrecipe.ops.fetch.work import fetch

    return fetch(params, step)


def _remote_versions(params: FetchParams) -> dict[str, str]:
    if not is_url(params.source):
        return {}
    if params.sha256:  # The content is pinned, so the server has nothing to add.
        return {"source": f"sha256:{params.sha256.lower()}"}
    from voxrecipe.ops.fetch.remote import open_remote, version_of

    return {"source": version_of(open_remote(params.source, params.anonymous).objects())}


OP = Op(
    summary="Download a corpus, and unpack its archives, shards and parquet files.",
    params=FetchParams,
    outputs={"files": Output(DATASET, "files", "A folder for any op that reads a corpus.")},
    run=_run,
    version=2,
    check=check,
    remote_versions=_remote_versions,
    headline=("bytes", "clips", "files"),
    highlights=lambda params, metrics: (
        Highlight("files", form=","),
        Highlight("clips", "audio files", ","),
        Highlight("bytes", "size"),
    ),
)
