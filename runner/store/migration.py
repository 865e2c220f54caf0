"""Results that were stored in format 1. It had no identity, so theirs is worked out here.

This file alone may name ops and their parameters: it describes releases, which no longer change.
"""

import hashlib
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace as with_fields
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from voxrecipe.runner.contract.sections import Section, Series
from voxrecipe.runner.contract.step import RELEASED_PARAMS
from voxrecipe.runner.recipe.binding import PlannedStep
from voxrecipe.runner.store import records
from voxrecipe.runner.store.attempts import AttemptLog, Entry, Variant
from voxrecipe.runner.store.bundle import Bundle
from voxrecipe.runner.store.hashing import Snapshot
from voxrecipe.runner.store.identity import Fingerprint, digest
from voxrecipe.runner.store.item_index import ItemIndex
from voxrecipe.runner.store.layout import StepFolder
from voxrecipe.runner.store.records import RELEASED, StepRecord
from voxrecipe.runner.store.relocation import relocated, relocated_json
from voxrecipe.runner.store.results import place_of
from voxrecipe.runner.store.shared_cache import SharedCache


def upgraded_params(old: Mapping[str, Any], step: PlannedStep, now: Fingerprint) -> dict[str, Any]:
    """With the parameters that the op has gained since, at their defaults."""
    params = {
        name: value
        for name, value in old.items()
        if value is not None or any(f"{each}.".startswith(f"{name}.") for each in now.params)
    }
    if now.op == "export" and "format" not in old and old.get("dtype") == "f16":
        params["dtype"] = now.params["dtype"] and "f16"  # The default was f16, and now is null.
    if "model.channels" in old and "model.sample_rate" in now.params:
        params.setdefault("model.sample_rate", 24000)  # Its default now goes by the architecture.
    for each in step.settings:
        if each.name in now.params and each.name.rpartition(".")[0] not in old:
            params.setdefault(each.name, each.value if each.name == "eval_every" else each.default)
    return params


def upgraded(
    record: StepRecord, sections: bytes, step: PlannedStep, now: Fingerprint
) -> StepRecord:
    """What format 1 did not record is taken to be as it is `now`, unless the result shows it."""
    old = record.fingerprint
    if record.version > 1 or old.op != now.op:
        return record
    params = upgraded_params(old.params, step, now)
    was_resumed = "eval_every" in params and bool(record.metrics.get("resumed_from"))
    if "eval_every" in params and not was_resumed:
        params["eval_every"] = _eval_every(sections, params["eval_every"])
    is_in_place = old.places == _absolute_places(step, now)
    doubts = [*_doubtful_inputs(step), *["language model"] * _is_outdated_token_model(record)]
    fingerprint = replace(
        old,
        code=now.code,
        params=params,
        names=now.names,
        readers=released_readers(step, now) | dict.fromkeys(doubts, 0),
        places=now.places if is_in_place else old.places,
    )
    lineage = ["an earlier release resumed it"] * was_resumed
    nulled = {name: was for name, was in old.params.items() if was and params[name] is None}
    return replace(record, fingerprint=fingerprint, lineage=lineage, chosen=record.chosen | nulled)


def released_readers(step: PlannedStep, now: Fingerprint) -> dict[str, int]:
    """What an op has changed since was at version 1. For kinds, `_doubtful_inputs` decides."""
    return {name: version for name, version in now.readers.items() if name not in step.readers}


def _doubtful_inputs(step: PlannedStep) -> Iterator[str]:
    """The kinds of input that the step must read again, as it may have read something else."""
    outputs = [Path(str(each.value)) for each in step.settings if each.name in step.wired]
    # The releases misread some corpora, given or fetched, but no dataset of their own making.
    is_given = any(kind and kind.name == "dataset" for _, kind in step.paths.values())
    if is_given or any(source.output == "files" for source in step.wired.values()):
        yield "dataset"
    # A file that the user put into an output was read as the step's own.
    if any(StepFolder(above).edits.exists() for path in outputs for above in path.parents[:2]):
        yield "step's output"


def _is_outdated_token_model(record: StepRecord) -> bool:
    """Whether it had the former default rate, cut transcripts, or a `best` worse than its start."""
    metrics: Mapping[str, Any] = record.metrics
    if "truncated_tokens" not in metrics:
        return False
    was_cut = metrics["format"] == "text-to-speech" and metrics["truncated"]
    best = metrics.get("perplexity_best") or metrics.get("perplexity_after") or 0
    is_worse = best > (metrics.get("perplexity_before") or math.inf)
    return bool(record.fingerprint.params.get("lr") is None or was_cut or is_worse)


def _eval_every(sections: bytes, wanted: int) -> int:
    """`wanted`, unless the report's curves show that the evaluations were at other steps."""
    with suppress(msgspec.DecodeError):
        for chart in msgspec.msgpack.decode(sections, type=list[Section]):
            if isinstance(chart, Series) and chart.title.startswith("Evaluation: "):
                *steps, last = (int(x) for line in chart.lines.values() for x, _ in line)
                return math.gcd(*steps) or max(wanted, last)
    return wanted


def _absolute_places(step: PlannedStep, now: Fingerprint) -> dict[str, Any]:
    return {each.name: each.value for each in step.settings if each.name in now.places}


def find_shared(
    cache: SharedCache,
    folder: StepFolder,
    step: PlannedStep,
    now: Fingerprint,
    inputs: Mapping[str, Snapshot],
) -> Bundle | None:
    """Not where the key left out a name that matters, nor a training that was resumed."""
    if now.names.keys() - step.wired.keys() or now.code or now.readers.keys() & step.readers.keys():
        return None
    roots, places = cache.roots(folder), _absolute_places(step, now)
    moves = {root: f"<{name.split()[-1]}>" for name, root in roots.items() if "step" not in name}
    portable = dict(now.inputs)
    for name in step.wired:
        if "tokens.json" in (files := inputs[name]).digests:
            moved = (
                relocated_json(Path(files.root, each).read_bytes(), moves) for each in files.names
            )
            digests = [hashlib.sha256(content).hexdigest() for content in moved]
            portable[name] = with_fields(files, digest_list=digests).label
    key = {
        "op": now.op,
        "op_version": now.op_version,
        "params": {name: value for name, value in now.params.items() if name != "eval_every"},
        "inputs": portable,
        "places": {name: relocated(f"{path}/", moves)[:-1] for name, path in places.items()},
    }
    if not (found := cache.find(digest(key))) or found.record.metrics.get("resumed_from"):
        return None
    found.record.fingerprint = replace(found.record.fingerprint, inputs=now.inputs, places=places)
    return found


def upgrade_folder(
    folder: StepFolder,
    step: PlannedStep,
    log: AttemptLog,
    record: StepRecord | None,
    now: Fingerprint,
) -> None:
    """`record` is the `upgraded` one.

    Nothing says which of the other results were experiments, so each is kept as a variant.
    """
    is_finished = bool(record and record.finished)
    is_current = bool(record and is_finished and record.serves(now, ()))
    identity = now.identity if is_current else RELEASED
    if record and record.version > 1:  # Only the log was lost.
        identity = record.fingerprint.identity

    def move(source: Path, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)

    store = folder.earlier_results
    for path in sorted(store.glob("files/" + "?" * 64)):
        move(path, store / place_of(path.name))
    for path in sorted(store.glob("*.result")):
        move(path, store / "steps" / f"{RELEASED}-r{int(path.stem)}")
    if name := step.op.attempt:
        for path in folder.retired.glob("*-*"):
            move(path, folder.attempt(f"{RELEASED}-{path.name.rpartition('-')[2]:0>4}"))
        if os.path.isdir(current := folder.work / name) and not current.is_symlink():
            if record and is_finished:
                params = record.fingerprint.params | {"lineage": record.lineage}
                records.save(current / RELEASED_PARAMS, params)
            move(current, folder.attempt(identity))
    if (memo := folder.work / "memo.jsonl").exists():
        _import_memo(memo, folder)

    def entry(key: str, finished: bool = True) -> Entry:
        return Entry(key, Variant(log.variant.recipe, (), key), finished)

    keys = [path.name.partition("+")[0] for path in sorted(store.glob("steps/[!.]*"))]
    keys += [
        path.name for path in sorted(folder.attempts.glob("*")) if path != folder.attempt(identity)
    ]
    entries = list(map(entry, keys))
    if not is_current and (record or folder.attempt(identity).exists()):
        entries.append(entry(identity, is_finished or not name))
    log.save(entries)
    if is_current:
        log.note(identity, step, finished=True)


def _import_memo(memo: Path, folder: StepFolder) -> None:
    rows: dict[str, tuple[bytes, str | None]] = {}
    for line in memo.read_bytes().splitlines():
        with suppress(msgspec.DecodeError, UnicodeDecodeError):  # A kill may have cut it short.
            key, result = msgspec.json.decode(line, type=tuple[str, msgspec.Raw])
            rows[key] = bytes(result), None
    with ItemIndex(folder.item_index) as index:
        index.add(rows)
    memo.unlink()
