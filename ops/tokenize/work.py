"""Bring a corpus's token files up to date, and list them."""

import secrets
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from voxrecipe.ops.speech_codecs import emova
from voxrecipe.ops.speech_codecs.description import (
    TokenizerInfo,
    describe,
    identified,
    locate_tokenizer,
)
from voxrecipe.ops.speech_codecs.in_process import CodecTokenizer
from voxrecipe.ops.speech_codecs.tokenizer import Tokenizer, assign_devices
from voxrecipe.ops.tokenize.cache import Cache, resolve_all
from voxrecipe.ops.tokenize.filling import Filler
from voxrecipe.ops.tokenize.journal import Origin
from voxrecipe.ops.tokenize.outcome import conclude
from voxrecipe.ops.tokenize.params import TokenizeParams
from voxrecipe.ops.tokenize.plan import make_plan
from voxrecipe.ops.tokenize.selection import Selection, select
from voxrecipe.ops.tokenize.shards import Failure, Shard, ShardFailures
from voxrecipe.runner.api import Outcome, Step, UserError


def tokenize(params: TokenizeParams, step: Step) -> Outcome:
    folder = locate_tokenizer(params.tokenizer, params.revision, step)
    info = describe(params.tokenizer, folder, params.num_codebooks)
    if problems := [problem.message for problem in params.problems_with(info)]:
        raise UserError(". ".join(problems) + ".")
    info = identified(info, folder, step)
    selection = select(params, step)

    # A folder for each tokenizer keeps the last good output whole while another one is tried.
    root = Path(params.output_root or step.work / "cache" / info.identity)
    redo_file = step.work / "unfinished-redo"
    redo = _redo_id(redo_file, params.overwrite, step.forced)
    cache = Cache(root, Origin(tokenizer=info, redo=redo))
    may_replace = params.overwrite or params.output_root is None
    filler = Filler(make_plan(selection.audio, cache, step, may_replace=may_replace), cache, step)
    _fill(filler, params, selection, cache, partial(_open_tokenizer, params, info, folder, step))

    outcome = conclude(params, selection, filler, cache, step)
    if outcome.finished and not outcome.error:
        redo_file.unlink(missing_ok=True)
    return outcome


def _redo_id(file: Path, overwrite: bool, forced: bool) -> str | None:
    """Names one pass of encoding afresh, so that a killed `overwrite` run need not start over."""
    if not overwrite and not forced:
        file.unlink(missing_ok=True)
        return None
    if forced or not file.exists():
        file.write_text(secrets.token_hex(8))
    return file.read_text()


def _fill(
    filler: Filler,
    params: TokenizeParams,
    selection: Selection,
    cache: Cache,
    open_tokenizer: Callable[[], Tokenizer[Any]],
) -> None:
    handover = ShardFailures(cache.root, params.data, cache.origin.tokenizer.identity)
    for _, path in selection.clips:
        if path not in selection.audio:
            filler.failures[path] = Failure("missing-audio", "the file cannot be read")
    try:
        filler.fill(open_tokenizer, known_failures={} if params.shard else handover.take())
    finally:
        missing = [f.path for f in selection.findings if f.path and f.severity == "error"]
        cache.update_failure_log(sorted({*filler.failures, *resolve_all(missing)}), filler.records)
    if params.shard:
        audio = selection.audio
        failures = {audio[path]: why for path, why in filler.failures.items() if path in audio}
        handover.leave(Shard.parse(params.shard), failures)


def _open_tokenizer(
    params: TokenizeParams, info: TokenizerInfo, folder: Path, step: Step
) -> Tokenizer[Any]:
    if info.family != "emova":
        return CodecTokenizer(info, folder, assign_devices(params.device, params.workers))
    assert params.python
    devices = assign_devices(params.device, params.workers, emova.CORES_EACH)
    return emova.EmovaTokenizer(
        info, folder, devices, python=params.python, timeout=params.timeout, logs=step.work
    )
