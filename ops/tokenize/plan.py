"""Decide, before anything is written, what becomes of each token file."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from voxrecipe.ops.parallel import run_all
from voxrecipe.ops.speech_codecs.token_file import (
    DamagedTokens,
    digest_tokens,
    load_tokens,
    misfit,
)
from voxrecipe.ops.tokenize.cache import Cache, token_name
from voxrecipe.ops.tokenize.journal import Origin, Record, read_journals
from voxrecipe.runner.api import Step, UserError

_History = list[tuple[Origin, Record]]

FILE_THREADS = 4
"""For work on small files, where a network file system makes each one a wait."""


class Target(msgspec.Struct, gc=False):
    """An audio file, and the token file that it should have."""

    path: str
    audio: str
    name: str
    file: str | None
    """The digest of the token file that is there now."""


class Job(msgspec.Struct, gc=False):
    """Targets with identical audio, which need tokens."""

    targets: list[Target]
    donors: list[Record]
    """Token files that were once made of this audio."""


@dataclass
class Plan:
    ready: dict[str, Record] = field(default_factory=dict)
    """By audio path, the token files that can stay."""
    jobs: list[Job] = field(default_factory=list)


def make_plan(audio: Mapping[str, str], cache: Cache, step: Step, *, may_replace: bool) -> Plan:
    """`audio` gives each resolved path's digest. Refuses to touch other tokenizers' files."""
    names = [token_name(path) for path in audio]
    # Files before journals: whatever another job has written by now, it has recorded too.
    files = step.digests([cache.path(name) for name in names])
    targets = list(map(Target, audio, audio.values(), names, files))
    history: dict[str, _History] = defaultdict(list)
    for origin, record in read_journals(cache.root):
        history[record.name].append((origin, record))

    planner = _Planner(cache, history, may_replace)
    strangers = [target for target in targets if not planner.judge_by_digest(target)]
    run_all(planner.judge_by_content, strangers, step, label="adopting", threads=FILE_THREADS)
    if conflicts := sorted(planner.conflicts):
        raise UserError(
            f"{cache.root}: {len(conflicts):,} token files are not from "
            f"{cache.origin.tokenizer.label}, and nothing was changed.\n  {conflicts[0]}\n"
            "Choose another output_root, or replace them with overwrite: true."
        )
    if misfits := sorted(planner.misfits):
        step.warn(
            f"{len(misfits):,} adopted token files look like another tokenizer's: {misfits[0]}. "
            "Check tokenizer and num_codebooks, or replace them with overwrite: true."
        )
    cache.journal.append(*planner.adopted)
    return Plan(planner.ready, planner.jobs([t for t in targets if t.path not in planner.ready]))


class _Planner:
    def __init__(self, cache: Cache, history: Mapping[str, _History], may_replace: bool) -> None:
        self._cache, self._history, self._may_replace = cache, history, may_replace
        self.ready: dict[str, Record] = {}
        self.adopted: list[Record] = []
        self.misfits: list[str] = []
        self.conflicts: list[str] = []

    def judge_by_digest(self, target: Target) -> bool:
        """False if the token file has to be opened."""
        history = self._history.get(target.name, [])
        if makers := [(origin, record) for origin, record in history if record.file == target.file]:
            self._judge(target, makers)
        return bool(makers) or target.file is None or self._may_replace

    def judge_by_content(self, target: Target) -> None:
        path = self._cache.path(target.name)
        try:
            tokens = load_tokens(path)
        except DamagedTokens:
            return
        except UserError as error:
            self.conflicts.append(str(error))
            return
        values, history = digest_tokens(tokens), self._history.get(target.name, [])
        if makers := [(origin, record) for origin, record in history if record.values == values]:
            self._judge(target, makers)
        elif any(not record.unverified for _, record in history):
            self.conflicts.append(f"{path}: another program has replaced its tokens.")
        else:
            assert target.file
            self.ready[target.path] = record = Record(
                name=target.name,
                audio=target.audio,
                file=target.file,
                values=values,
                frames=tokens.shape[1],
                unverified=True,
            )
            # A misfit stays unrecorded, so that the tokenizer it belongs to can still adopt it.
            if reason := misfit(tokens, self._cache.origin.tokenizer):
                self.misfits.append(f"{path} {reason}")
            else:
                self.adopted.append(record)

    def jobs(self, targets: list[Target]) -> list[Job]:
        jobs: dict[str, Job] = {}
        for target in targets:
            jobs.setdefault(target.audio, Job([], [])).targets.append(target)
        for history in self._history.values():
            for origin, record in history:
                if record.audio in jobs and self._counts(origin):
                    jobs[record.audio].donors.append(record)
        return list(jobs.values())

    def _judge(self, target: Target, makers: _History) -> None:
        """`makers` are the records that describe the token file as it is."""
        current = [r for origin, r in makers if self._counts(origin) and r.audio == target.audio]
        if current:
            self.ready[target.path] = min(current, key=lambda record: record.unverified)
        elif not self._may_replace and not any(self._is_ours(origin) for origin, _ in makers):
            maker = makers[0][0].tokenizer.label
            if maker == self._cache.origin.tokenizer.label:
                maker += ", when it had other weights or settings"
            self.conflicts.append(f"{self._cache.path(target.name)}: is from {maker}.")

    def _is_ours(self, origin: Origin) -> bool:
        return origin.tokenizer.identity == self._cache.origin.tokenizer.identity

    def _counts(self, origin: Origin) -> bool:
        """Whether what was made under `origin` may be reused."""
        return self._is_ours(origin) and self._cache.origin.redo in (None, origin.redo)
