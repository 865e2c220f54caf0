"""InstructS2S: spoken questions and their spoken answers."""

import re

from voxrecipe.ops.corpus import paths
from voxrecipe.ops.corpus.scan import Row, Scan
from voxrecipe.ops.kinds import AUDIO_SUFFIXES

_TURN = re.compile(r"(.+)-(\d{1,9})-(user|assistant)\.\w+")
# A path ends at its suffix, so that it may hold spaces.
_AFTER_SUFFIX = "|".join(f"(?<={re.escape(suffix)})" for suffix in sorted(AUDIO_SUFFIXES))
_SEPARATOR = re.compile(rf'(?:{_AFTER_SUFFIX})[\s,;|"]+', re.IGNORECASE)


def named_as_turns(audio: list[str]) -> bool:
    return sum(1 for path in audio if _TURN.fullmatch(path)) * 2 > len(audio)


def read_turns(scan: Scan) -> list[Row]:
    """Pair `<dir>-<k>-user.wav` with `<dir>-<k>-assistant.wav`."""
    turns: dict[tuple[str, int], dict[str, Row]] = {}
    for path, clip in zip(scan.audio, paths.unique_ids(scan.audio), strict=True):
        match = _TURN.fullmatch(path)
        sides = turns.setdefault((match[1], int(match[2])), {}) if match else {}
        if match and match[3] not in sides:
            sides[match[3]] = Row(path, path, id=clip)
        else:
            turns[path, 0] = {"": Row(path, path, id=clip)}

    rows: list[Row] = []
    for _, sides in sorted(turns.items()):
        if len(sides) == 2:
            sides["assistant"].reply_to = sides["user"].id
            rows += sides["user"], sides["assistant"]
            continue
        [(side, row)] = sides.items()
        lacking = {"user": "no assistant clip answers it", "assistant": "its user clip is missing"}
        scan.report("half-pair", row.id, row.origin, lacking.get(side, "belongs to no pair"))
        rows.append(row)
    return rows


def read_pairs(scan: Scan, index: str) -> list[Row]:
    """A user path and an assistant path on each line. A path listed twice is one clip."""
    rows: dict[str, Row] = {}
    pairs: list[tuple[str, str, str]] = []
    label = paths.name_of(index)
    for number, line in enumerate(scan.lines(index), 1):
        if not line.strip(" \t,;|"):
            continue
        origin = f"{label}:{number}"
        names = _names(line)
        if not names and not rows:
            scan.report("skipped-row", None, origin, "taken for a title or a header")
            continue
        if len(names) not in (1, 2):
            message = f"expected a user path and an assistant path, found {len(names)} audio paths"
            scan.report("bad-row", None, origin, message)
            continue
        found = [path for name in names if (path := scan.locate(name, "", origin))]
        for path in found:
            rows.setdefault(path, Row(path, origin))
        if len(found) == 2:
            pairs.append((origin, found[0], found[1]))
        elif found and len(names) == 1:
            scan.report("half-pair", paths.short_id(found[0]), origin, "has no partner on its line")

    for row, clip in zip(rows.values(), paths.unique_ids(list(rows)), strict=True):
        row.id = clip
    for origin, user, assistant in pairs:
        question, answer = rows[user], rows[assistant]
        answer.reply_to = answer.reply_to or question.id
        if answer.reply_to != question.id:
            message = f"left unanswered, as {answer.id} already answers {answer.reply_to}"
            scan.report("half-pair", question.id, origin, message)
    return list(rows.values())


def _names(line: str) -> list[str]:
    words = line.split()
    if len(words) == 2 and all(map(paths.is_audio, words)):
        return words
    return list(filter(paths.is_audio, _SEPARATOR.split(line.strip().lstrip('"'))))
