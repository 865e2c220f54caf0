"""The `tokenize` step, from the corpus to the manifest of its token files."""

import secrets
from functools import partial
from pathlib import Path
from typing import Any

from voxrecipe.ops.corpus.digests import clip_digests
from voxrecipe.ops.corpus.rejects import Rejects
from voxrecipe.ops.models.devices import choose_gpus
from voxrecipe.ops.speech_codecs import description, emova
from voxrecipe.ops.speech_codecs.description import TokenizerInfo
from voxrecipe.ops.speech_codecs.tokenizer import CodecTokenizer, Tokenizer, assign_devices
from voxrecipe.ops.tokenize.cache import Failure, Origin, TokenCache, read_origins, resolve_all
from voxrecipe.ops.tokenize.outcome import write_outcome
from voxrecipe.ops.tokenize.params import TokenizeParams
from voxrecipe.ops.tokenize.update import CacheUpdate
from voxrecipe.runner.api import Outcome, Step, UserError


def tokenize(params: TokenizeParams, step: Step) -> Outcome:
    roots = [Path(params.output_root)] if params.output_root else step.work.glob("cache/*")
    recorded = {origin.tokenizer for root in roots for _, origin in read_origins(root)}
    folder = description.locate_tokenizer(params.tokenizer, params.revision, step)
    info = description.identified(_describe(params, folder), folder, step, recorded)

    corpus = params.read_corpus(params.data, params.pairs_file)
    step.say(corpus.reading.one_line())
    step.show(corpus.reading.table())
    listed = [clip.audio for clip in corpus.clips]
    paths, digests = resolve_all(listed), clip_digests(listed, step)
    # Shards divide the digests, not the clips, so that identical audio falls in one shard.
    index, shards = params.shard_numbers()
    share = slice(index % shards, None, shards)
    ours, findings = set(list(dict.fromkeys(digests))[share]), corpus.findings[share]
    rows = [row for row in zip(corpus.clips, paths, digests, strict=True) if row[2] in ours]
    audio = {path: digest for _, path, digest in rows if digest}

    # A folder for each tokenizer keeps the last good output whole while another one is tried.
    root = Path(params.output_root or step.work.resolve() / "cache" / info.identity)
    redo_file = step.work / "unfinished-redo"
    redo = _redo_id(redo_file, params.overwrite, step.forced)
    cache = TokenCache(root, Origin(op_version=step.op_version, tokenizer=info, redo=redo))
    update = CacheUpdate(cache, step, may_replace=params.overwrite or not params.output_root)
    update.check(audio)
    if info.aliases and info not in recorded:
        cache.record([])  # Then the cache stays valid when the unloaded files are deleted.

    unreadable = Failure("missing-audio", "the file cannot be read")
    update.failures |= {path: unreadable for _, path, digest in rows if not digest}
    try:
        known_failures = {} if params.shard else cache.take_shard_failures(params.data)
        update.fill(partial(_open_tokenizer, params, info, folder, step), known_failures)
    finally:
        missing = resolve_all(f.path for f in findings if f.path and f.severity == "error")
        cache.update_failure_log(sorted({*update.failures, *missing}), update.entries)
    if params.shard:
        failures = {audio[path]: why for path, why in update.failures.items() if path in audio}
        cache.save_shard_failures(params.data, f"{index % shards}-of-{shards}", failures)

    rejects = Rejects(corpus, findings)
    outcome = write_outcome(params, [row[:2] for row in rows], rejects, update, step)
    if outcome.finished and not outcome.error:
        redo_file.unlink(missing_ok=True)
    return outcome


def _describe(params: TokenizeParams, folder: Path) -> TokenizerInfo:
    info = description.describe(params.tokenizer, folder, params.num_codebooks)
    if problems := [problem.message for problem in params.problems_with(info)]:
        raise UserError(". ".join(problems) + ".")
    return info


def _redo_id(file: Path, overwrite: bool, forced: bool) -> str | None:
    """The id of a pass that encodes everything again. It lets a killed `overwrite` run resume."""
    if not overwrite and not forced:
        file.unlink(missing_ok=True)
        return None
    if forced or not file.exists():
        file.write_text(secrets.token_hex(8))
    return file.read_text()


def _open_tokenizer(
    params: TokenizeParams, info: TokenizerInfo, folder: Path, step: Step
) -> Tokenizer[Any]:
    gpus = choose_gpus(params.device, step.warn, params.python if info.has_remote_code else None)
    if not info.has_remote_code:
        return CodecTokenizer(info, folder, assign_devices(gpus, params.workers))
    assert params.python
    devices = assign_devices(gpus, params.workers, emova.CORES_EACH)
    return emova.EmovaTokenizer(
        folder, devices, python=params.python, timeout=params.timeout, logs=step.work
    )
