"""Bring token files up to date: keep, adopt, copy or encode each one.

`Step.map_items` does not fit. It names files by content, inside one step's output, and deletes
those that leave the corpus. Token files are named by their audio's path, in a folder that outlives
the step and that other jobs and programs write to.
"""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace
from torch import Tensor

from voxrecipe.ops.corpus.audio import AudioError
from voxrecipe.ops.speech_codecs import token_file
from voxrecipe.ops.speech_codecs.tokenizer import Tokenizer
from voxrecipe.ops.tokenize.cache import (
    NOT_ENCODED,
    Failure,
    Origin,
    TokenCache,
    TokenEntry,
    read_journals,
    token_name,
)
from voxrecipe.runner.api import ItemError, Step, UserError, count, file_if_part, split_part

_History = list[tuple[Origin, TokenEntry]]

_FILE_THREADS = 4
"""Threads for small files, which overlap the delays of a network file system."""


class _Target(msgspec.Struct, gc=False):
    """An audio file, and the token file that it should have."""

    path: str
    audio: str
    """SHA-256 of the audio file."""
    name: str
    file: str | None
    """SHA-256 of the token file that is there now."""


class CacheUpdate:
    """Call `check`, then `fill`. Results are by audio path, and stay valid after an exception."""

    def __init__(self, cache: TokenCache, step: Step, *, may_replace: bool) -> None:
        self.cache, self._step, self._may_replace = cache, step, may_replace
        self.entries: dict[str, TokenEntry] = {}
        self.failures: dict[str, Failure] = {}
        self.encoded: set[str] = set()
        self.relinked: set[str] = set()
        self._history: dict[str, _History] = defaultdict(list)
        self._adopted: list[TokenEntry] = []
        self._conflicts: list[str] = []
        # Both by the audio's digest, so that identical audio is encoded once.
        self._missing: dict[str, list[_Target]] = {}
        self._copies: dict[str, list[TokenEntry]] = {}

    def check(self, audio: Mapping[str, str]) -> None:
        """Find the token files that can stay, and fail if any is not ours to replace.

        `audio` maps each resolved path to its digest. No token file is written.
        """
        cache, step = self.cache, self._step
        names = [token_name(path) for path in audio]
        # Files before journals: whatever another job has written by now, it has recorded too.
        files = step.digests([cache.path(name) for name in names])
        targets = list(map(_Target, audio, audio.values(), names, files))
        for origin, entry in read_journals(cache.root):
            self._history[entry.name].append((origin, entry))

        unknown = [target for target in targets if not self._check_digest(target)]
        step.map("adopting", self._check_content, unknown, _FILE_THREADS)
        if conflicts := self._conflicts:
            raise UserError(
                f"{cache.root}: {count(len(conflicts), 'token file')} "
                f"{'is' if len(conflicts) == 1 else 'are'} not from "
                f"{cache.origin.tokenizer.label}, and nothing was changed.\n  {min(conflicts)}\n"
                "Check tokenizer and num_codebooks. If they are right, choose another output_root, "
                "or replace the files with overwrite: true."
            )
        if self._adopted:
            cache.record(self._adopted)

        for target in targets:
            if target.path not in self.entries:
                self._missing.setdefault(target.audio, []).append(target)
        for history in self._history.values():
            for origin, entry in history:
                if entry.audio in self._missing and self._is_current(origin):
                    self._copies.setdefault(entry.audio, []).append(entry)
        self._history.clear()

    def fill(
        self, open_tokenizer: Callable[[], Tokenizer[Any]], known_failures: Mapping[str, Failure]
    ) -> None:
        """Copy what can be copied, and encode the rest. Only encoding opens a tokenizer."""
        step = self._step
        step.map("relinking", self._relink, list(self._copies), _FILE_THREADS)
        for audio in self._missing.keys() & known_failures.keys():
            self._fail(self._missing.pop(audio), known_failures[audio])
        if not self._missing:
            return
        missing = sorted(self._missing.values(), key=lambda targets: file_if_part(targets[0].path))
        with open_tokenizer() as tokenizer:
            on_threads = partial(step.map, threads=tokenizer.threads, cancel=tokenizer.close)
            on_threads("encoding", lambda targets: self._encode(targets, tokenizer), missing)
            on_threads("encoding the last batches", lambda work: work(), tokenizer.remaining_work())

    def _check_digest(self, target: _Target) -> bool:
        """False if the token file has to be opened."""
        history = self._history.get(target.name, [])
        if matches := [(origin, entry) for origin, entry in history if entry.file == target.file]:
            self._check_recorded(target, matches)
        return bool(matches) or target.file is None or self._may_replace

    def _check_content(self, target: _Target) -> None:
        path = self.cache.path(target.name)
        try:
            tokens = token_file.load_tokens(path)
        except token_file.DamagedTokens:
            return
        except UserError as error:
            self._conflicts.append(str(error))
            return
        values, history = token_file.digest_tokens(tokens), self._history.get(target.name, [])
        if matches := [(origin, entry) for origin, entry in history if entry.values == values]:
            self._check_recorded(target, matches)
        elif any(not entry.unverified for _, entry in history):
            self._conflicts.append(f"{path}: another program has replaced its tokens.")
        elif reason := token_file.misfit(tokens, self.cache.origin.tokenizer):
            self._conflicts.append(f"{path}: {reason}.")
        elif not _is_newer(target.path, than=path):  # Or it may be of an earlier take.
            assert target.file
            self.entries[target.path] = entry = TokenEntry(
                target.name, target.audio, target.file, values, tokens.shape[1], unverified=True
            )
            self._adopted.append(entry)

    def _check_recorded(self, target: _Target, matches: _History) -> None:
        """`matches` are the journal entries that describe the token file as it is now."""
        ours = [(origin, entry) for origin, entry in matches if self._is_ours(origin)]
        # Another program made an adopted file, so --force and the op's version do not apply to it.
        valid = [
            entry
            for origin, entry in ours
            if entry.audio == target.audio
            and (not self._may_replace if entry.unverified else self._is_current(origin))
        ]
        path, now = self.cache.path(target.name), self.cache.origin
        if valid:
            self.entries[target.path] = min(valid, key=lambda entry: entry.unverified)
        elif self._may_replace:
            return
        elif not ours:
            maker = matches[0][0].tokenizer.label
            if maker == now.tokenizer.label:
                maker += ", when it had other weights or settings"
            self._conflicts.append(f"{path}: is from {maker}.")
        elif all(origin.op_version > now.op_version for origin, _ in ours):
            self._conflicts.append(f"{path}: is from a newer voxrecipe. Upgrade this one.")

    def _is_ours(self, origin: Origin) -> bool:
        theirs, ours = origin.tokenizer, self.cache.origin.tokenizer
        return theirs.num_codebooks == ours.num_codebooks and theirs.same_model(ours)

    def _is_current(self, origin: Origin) -> bool:
        """Whether this run may reuse the tokens that were made under `origin`."""
        now = self.cache.origin
        in_this_pass = now.redo in (None, origin.redo)
        return in_this_pass and origin.op_version == now.op_version and self._is_ours(origin)

    def _relink(self, audio: str) -> None:
        for entry in sorted(self._copies[audio], key=lambda entry: entry.unverified):
            if content := self.cache.read(entry):
                targets = self._missing.pop(audio)
                self._write(targets, content, entry)
                self.relinked.update(target.path for target in targets)
                return

    def _encode(self, targets: list[_Target], tokenizer: Tokenizer[Any]) -> None:
        try:
            tokenizer.encode(targets[0].path, self._step, partial(self._store, targets))
        except AudioError as error:
            self._fail(targets, Failure(error.check, error.reason))
        except ItemError as error:
            self._fail(targets, Failure(NOT_ENCODED, str(error)))

    def _store(self, targets: list[_Target], tokens: Tensor) -> None:
        first = targets[0]
        content, values = token_file.serialise(tokens), token_file.digest_tokens(tokens)
        file = hashlib.sha256(content).hexdigest()
        entry = TokenEntry(first.name, first.audio, file, values, tokens.shape[1])
        self._write(targets, content, entry)
        self.encoded.add(first.path)

    def _write(self, targets: list[_Target], content: bytes, like: TokenEntry) -> None:
        for target in targets:
            entry = replace(like, name=target.name)
            try:
                self.cache.write(entry, content, replaces=target.file is not None)
                self.entries[target.path] = entry
            except ItemError as error:
                self._fail([target], Failure(NOT_ENCODED, str(error)))

    def _fail(self, targets: list[_Target], failure: Failure) -> None:
        self.failures.update((target.path, failure) for target in targets)


def _is_newer(audio: str, than: str) -> bool:
    try:
        return os.stat(split_part(audio)[0]).st_mtime_ns > os.stat(than).st_mtime_ns
    except OSError:  # Encoding says what is wrong.
        return True
