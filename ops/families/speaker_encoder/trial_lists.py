"""Trial lists: VoxCeleb's `1 a.wav b.wav`, Kaldi's `a b target`, and their other spellings."""

import csv
import os
import re
import unicodedata
from collections.abc import Iterator

import numpy as np

from voxrecipe.ops.corpus import Clip, Corpus
from voxrecipe.ops.families.scoring import read_lines
from voxrecipe.ops.families.speaker_encoder.scores import Trials
from voxrecipe.ops.kinds import AUDIO_SUFFIXES
from voxrecipe.runner.api import UserError, count, first_few

_SAME = ("1", "target", "tgt", "tar", "true", "t", "same", "yes", "y", "genuine", "positive")
_OTHER = (
    *("0", "-1", "nontarget", "nontgt", "non", "imp", "impostor", "imposter", "false", "f"),
    *("different", "diff", "no", "n", "negative"),
)
_LABELS = dict.fromkeys(_SAME, True) | dict.fromkeys(_OTHER, False)
_DELIMITERS = ("\t", ",", ";", "|")
_AMBIGUOUS = -1


def read_trials(file: str, encoding: str, corpus: Corpus) -> Trials:
    """Its indices are those of `corpus.clips`."""
    index = _index(corpus)
    found: dict[str, int] = {}
    faults, rows = [], []

    def find(name: str, number: int) -> int:
        if name not in found:
            found[name] = index.get(_key(name), len(corpus.clips))
            if found[name] == _AMBIGUOUS:
                faults.append(f"{file}:{number}: {name} fits several clips. Add its folder")
            elif found[name] == len(corpus.clips):
                faults.append(f"{file}:{number}: {name} is not among the clips of {corpus.root}")
        return found[name]

    lines = {
        n: _fields(line) for n, line in enumerate(read_lines(file, encoding), 1) if line.strip()
    }
    lines = {number: fields for number, fields in lines.items() if any(fields)}
    # Clips may be called 0 and 1 too, so all lines vote on where the label is.
    labelled = [sum(_label(each[at]) is not None for each in lines.values()) for at in (0, -1)]
    is_first = labelled[0] > labelled[1]
    for number, fields in lines.items():
        label, *pair = fields if is_first else (fields[-1], *fields[:-1])
        if len(pair) == 2 and (is_target := _label(label)) is not None:
            rows.append((find(pair[0], number), find(pair[1], number), is_target))
        elif rows or faults or any(_key(field) in index for field in fields):  # Else a header.
            faults.append(f'{file}:{number}: expected "1 CLIP CLIP" or "CLIP CLIP target"')
    if faults:
        heading = f"{file}: {count(len(faults), 'fault')} in the trials."
        raise UserError("\n  ".join([heading, *first_few(faults)]))
    first, second, labels = np.array(rows, np.int32).reshape(-1, 3).T
    trials = Trials(first, second, labels.astype(bool))
    require_both_classes(trials, file)
    return trials


def require_both_classes(trials: Trials, where: object) -> None:
    if not (targets := int(trials.is_target.sum())) or targets == len(trials.is_target):
        raise UserError(
            f"{where}: has {count(targets, 'same-speaker pair')} and "
            f"{count(len(trials.is_target) - targets, 'other pair')}. An error rate needs both."
        )


def _fields(line: str) -> list[str]:
    """By the first delimiter that gives three, or else by spaces."""
    splits = (next(csv.reader([line], delimiter=mark)) for mark in _DELIMITERS if mark in line)
    for cells in (*splits, line.split()):
        fields = [cell.strip() for cell in cells if cell.strip()]
        if len(fields) == 4 and fields[2].lower() in ("a", "b"):  # NIST's side of the call.
            del fields[2]
        if len(fields) == 3 or not fields:
            break
    return fields


def _label(field: str) -> bool | None:
    return _LABELS.get(re.sub(r"(?<=non)[-_]", "", field.lower()))


def _key(name: str) -> str:
    """Kaldi's ids have dashes for slashes, and VoxCeleb 2's lists say .wav for .m4a."""
    stem, suffix = os.path.splitext(name.replace("\\", "/").removeprefix("./"))
    plain = stem if suffix.lower() in AUDIO_SUFFIXES else stem + suffix
    return unicodedata.normalize("NFC", plain).replace("/", "-")


def _index(corpus: Corpus) -> dict[str, int]:
    """A clip is known by its id, or else by any end of its path that no other clip has."""
    index: dict[str, int] = {}
    exact: dict[str, int] = {}
    for number, clip in enumerate(corpus.clips):
        for table, names in ((index, _path_ends(clip)), (exact, [clip.id, clip.audio])):
            for key in map(_key, names):
                table[key] = number if table.get(key, number) == number else _AMBIGUOUS
    return index | exact


def _path_ends(clip: Clip) -> Iterator[str]:
    for path in (clip.id, clip.audio):
        parts = path.split("/")[-4:]
        yield from ("/".join(parts[start:]) for start in range(len(parts)))
