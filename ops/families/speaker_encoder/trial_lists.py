"""Trial lists: VoxCeleb's `1 a.wav b.wav`, and Kaldi's `a b target`."""

import os
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np

from voxrecipe.ops.corpus import Clip, Corpus
from voxrecipe.ops.families.scoring import read_lines
from voxrecipe.ops.families.speaker_encoder.scores import Trials
from voxrecipe.ops.kinds import AUDIO_SUFFIXES
from voxrecipe.runner.api import UserError, count, first_few

_LABELS = {"1": True, "0": False, "target": True, "nontarget": False}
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

    for number, line in enumerate(read_lines(file, encoding), 1):
        if not (fields := line.split()):
            continue
        if trial := _parse(fields):
            rows.append((find(trial[0], number), find(trial[1], number), trial[2]))
        else:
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


def _parse(fields: Sequence[str]) -> tuple[str, str, bool] | None:
    if len(fields) != 3:
        return None
    if fields[2].lower() in ("target", "nontarget"):
        return fields[0], fields[1], _LABELS[fields[2].lower()]
    return (fields[1], fields[2], _LABELS[fields[0]]) if fields[0] in ("0", "1") else None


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
