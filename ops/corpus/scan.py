"""The files of one corpus: read them, find the audio that a row names, and collect findings."""

import codecs
import os
import re
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import msgspec

from voxrecipe.ops.corpus import paths
from voxrecipe.ops.corpus.dataset import read_header
from voxrecipe.ops.corpus.findings import Finding
from voxrecipe.ops.corpus.parts import FilePart
from voxrecipe.ops.corpus.records import Source
from voxrecipe.runner.api import UsageError, UserError, printable

ColumnMap = Mapping[str, str | int | None]
"""From a role, such as `text`, to a column's name or number. None turns the role off."""

_HEAD_BYTES = 1 << 16
_CELL = re.compile(r'[^|\t,;"\r\n]+')
_MOST_SAMPLED = 50


class Row(msgspec.Struct, gc=False):
    """A clip as a layout states it, before ids are given and transcripts tidied."""

    path: str
    """An existing file: relative to the root if it lies inside, or else absolute."""
    origin: str
    speaker: str | None = None
    text: str | None = None
    original_text: str | None = None
    id: str | None = None
    duration: float | None = None
    sample_rate: int | None = None
    reply_to: str | None = None
    """The id of the row that this one answers."""
    part: FilePart | None = None
    source: Source | None = None
    text_by: str | None = None
    quality: float | None = None


class Scan:
    def __init__(
        self, root: str, files: list[str], encoding: str, columns: ColumnMap | None = None
    ) -> None:
        require_encoding(encoding)
        self.prefix = os.path.join(root, "")
        self.encoding = encoding
        self.columns = columns or {}
        self.findings: list[Finding] = []
        self.speaker_doubts: list[Finding] = []
        """Findings, unless a pattern goes on to name the speakers."""
        self.special: set[str] = set()
        """FIFOs and devices, which would hang whoever opened them."""
        self.used: set[str] = set()
        """The files, other than audio, that were read or are otherwise accounted for."""
        self.held_out_by: dict[str, str] = {}
        """For audio that its index lists among the rest, the list that holds it out."""
        self.split_cells: dict[str, str] = {}
        """What the rows' own column says of their split, by their origin."""
        self.notes: dict[str, dict[str, None]] = defaultdict(dict)
        """How the corpus was read: the distinct statements on each topic."""
        self._may_garble = not codecs.lookup(encoding).name.startswith("utf-8")
        self._subfolders: dict[str, dict[str, str]] = {}
        self._climbs: dict[str, str] = {}
        self._starts: dict[str, str] = {}
        self.files = files if "".join(files).isascii() else self._without_bad_names(files)
        self._listings: dict[str, dict[str, list[str]]] = {}
        self._exact: dict[str, tuple[str, frozenset[str]]] = {}

    @cached_property
    def is_ours(self) -> bool:
        return read_header(Path(self.prefix)) is not None

    @cached_property
    def audio(self) -> list[str]:
        return list(filter(paths.is_audio, self.files))

    @cached_property
    def others(self) -> list[str]:
        return [path for path in self.files if path not in self.audio_set]

    def note(self, topic: str, statement: str) -> None:
        """The topics: `text`, `speakers`, `times`, `splits`, `columns` (those unread), `notes`."""
        self.notes[topic][statement] = None

    def absolute(self, path: str) -> str:
        return path if path.startswith("/") else self.prefix + path

    def report(self, check: str, clip: str | None, origin: str, message: str) -> None:
        self.findings.append(Finding.of(check, clip, origin, message))

    def read_bytes(self, path: str) -> bytes:
        self.used.add(path)
        try:
            content = paths.read_bytes(self.absolute(path))
            if not path.endswith(".gz"):
                return content
            import gzip

            return gzip.decompress(content)
        except (OSError, EOFError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or error
            raise UserError(f"{path}: cannot be read ({reason})") from error

    def head(self, path: str) -> str:
        """The start of a file, to tell what it is. Empty if it cannot be read."""
        try:
            content = paths.read_bytes(self.absolute(path), _HEAD_BYTES)
            if path.endswith(".gz"):
                content = zlib.decompressobj(wbits=31).decompress(content, _HEAD_BYTES)
        except (OSError, zlib.error):
            return ""
        return content.decode(self.encoding, "replace").lstrip("\ufeff \t\r\n")

    def first_line(self, path: str) -> str:
        return self.head(path).replace("\r", "\n").partition("\n")[0]

    def exists(self, path: str) -> bool:
        return os.path.isfile(self.absolute(path))

    def read(self, path: str) -> str:
        """The text of a file, without byte-order marks: concatenated files have several."""
        content = self.read_bytes(path)
        if self._may_garble and not content.isascii() and _is_utf8(content):
            message = f'is UTF-8, so its text is garbled as {self.encoding}. Leave out "encoding"'
            self.report("wrong-encoding", None, path, message)
        try:
            text = content.decode(self.encoding)
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            if _is_utf8(content):
                fault = f'{path}:{line}: UTF-8 text, not {self.encoding}. Leave out "encoding".'
                raise UserError(fault) from error
            raise _not_text(f"{path}:{line}: not {self.encoding} text") from error
        if "\0" in text:
            line = text.count("\n", 0, text.index("\0")) + 1
            raise _not_text(f"{path}:{line}: a NUL character, which {self.encoding} text never has")
        return text.replace("\ufeff", "")

    def lines(self, path: str) -> list[str]:
        # Not `splitlines`, which also splits at characters that a transcript may hold.
        return self.read(path).replace("\r\n", "\n").replace("\r", "\n").split("\n")

    def find(self, name: str, base: str) -> list[str]:
        """The audio files that a row in the folder `base` may mean by `name`."""
        if (exact := base + name) in self.audio_set:
            return [exact]
        if (exact := f"{base}wavs/{name}.wav") in self.audio_set:
            return [exact]
        if not self.files or name.startswith("/"):
            cut = name.rfind("/") + 1
            folder = name[:cut] if name.startswith("/") else base + name[:cut]
            prefix, names = self._exact_names(folder)
            if (leaf := name[cut:]) in names:
                return [prefix + leaf]
        leaf = _composed(paths.name_of(name.replace("\\", "/")))
        found = [path for path in self._similar(name, base) if _means(leaf, paths.name_of(path))]
        # A bare id means its WAV, as in LJSpeech, whatever lies beside it.
        return [path for path in found if paths.suffix(path) == ".wav"] or found

    def locate(self, name: str, base: str, origin: str) -> str | None:
        """The one audio file that `name` means, or else None and a finding."""
        found = self.find(name, base)
        if len(found) == 1:
            return found[0]
        name = name.replace("\\", "/")
        listed = name if name.startswith("/") else base + name
        expected = listed
        if not paths.is_audio(name):
            in_wavs = "/" not in name and self._listing(f"{base}wavs/")
            expected = f"{base}wavs/{name}.wav" if in_wavs else f"{listed}.wav"
        shown = expected.removeprefix(self.prefix)
        if found:
            message = f"could mean {' or '.join(found)}. Give the whole path"
        elif similar := self._similar(name, base) or self._similar(paths.name_of(name), base):
            message = f"{shown} not found ({similar[0]} exists)"
        elif os.path.isfile(self.absolute(listed)):
            message = f"{name} does not have the suffix of an audio format that voxrecipe reads"
        else:
            message = f"{shown} not found"
        check = "bad-row" if found else "missing-audio"
        clip = paths.short_id(listed.removeprefix(self.prefix))
        self.findings.append(Finding.of(check, clip, origin, message, self.absolute(expected)))
        return None

    def start_of(self, index: str) -> str:
        """The folder at which a list's paths start: its own, unless only one above it fits.

        All its rows start there, so that a missing file is never taken from another corpus.
        """
        if index not in self._starts:
            base = self._starts[index] = paths.folder_of(index)
            cells = map(str.strip, _CELL.findall(self.head(index).replace("\\/", "/")))
            names = [c for c in cells if paths.is_audio(c) and c[0] != "/"][:_MOST_SAMPLED]
            if not any(self.find(name, base) for name in names):
                for climb in ("../" * count for count in range(1, self.absolute(base).count("/"))):
                    if any("/" in name and self.exists(base + climb + name) for name in names):
                        self._note_climb(climb)
                        self._starts[index] = base + climb
                        break
        return self._starts[index]

    def _note_climb(self, climb: str) -> None:
        self.note("notes", f"relative paths are taken to start at {climb} from their list")

    def locate_above(self, name: str, base: str, origin: str) -> str | None:
        """`locate`, for toolkits whose paths start where they were run: at `base` or above it."""
        if not name.startswith("/"):
            depth = self.absolute(base).count("/")
            climbs = (self._climbs.get(base, ""), *("../" * count for count in range(depth)))
            if climb := next((each for each in climbs if self.exists(base + each + name)), ""):
                self._climbs[base] = climb
                self._note_climb(climb)
                name = climb + name
        return self.locate(name, base, origin)

    @cached_property
    def audio_set(self) -> frozenset[str]:
        return frozenset(self.audio)

    def _exact_names(self, folder: str) -> tuple[str, frozenset[str]]:
        """The prefix and the audio files of a folder that was not walked. Most rows end here."""
        if (known := self._exact.get(folder)) is None:
            place = self.absolute(folder)
            try:
                with os.scandir(place) as entries:
                    names = [entry.name for entry in entries if entry.is_file()]
                known = self._tidy_folder(place), frozenset(filter(paths.is_audio, names))
            except (OSError, ValueError):
                known = "", frozenset()
            self._exact[folder] = known
        return known

    def _similar(self, name: str, base: str) -> list[str]:
        """Audio files of that name, in any case and format, in the places where it could be."""
        name = name.replace("\\", "/")
        folder, key = paths.folder_of(name), _loose(paths.name_of(name))
        if folder.startswith("/"):
            return self._listing(folder).get(key, [])
        places = [base + folder, *(f"{base}{inner}/{folder}" for inner in paths.AUDIO_FOLDERS)]
        if folder.startswith("wavs/"):
            places.append(base + folder.removeprefix("wavs/"))
        return [path for place in places for path in self._listing(place).get(key, [])]

    def _listing(self, folder: str) -> dict[str, list[str]]:
        if (listing := self._listings.get(folder)) is None:
            listing = self._listings[folder] = defaultdict(list)
            place = self._existing(self.absolute(folder))
            try:
                with os.scandir(place) as entries:
                    audio = {entry.name: entry for entry in entries if paths.is_audio(entry.name)}
            except (OSError, ValueError):
                return listing
            prefix = self._tidy_folder(place)
            for name in sorted(audio):
                listing[_loose(name)].append(prefix + name)
                if not audio[name].is_file(follow_symlinks=False) and _is_special(audio[name]):
                    self.special.add(prefix + name)
        return listing

    def _existing(self, folder: str) -> str:
        """`folder` as the disk spells it, whatever its case and however its accents are stored."""
        if not folder.strip("/") or os.path.isdir(folder):
            return folder
        parent, name = os.path.split(folder.rstrip("/"))
        parent = self._existing(os.path.join(parent, ""))
        if (names := self._subfolders.get(parent)) is None:
            try:
                with os.scandir(parent) as entries:
                    found = [entry.name for entry in entries if not entry.is_file()]
            except (OSError, ValueError):
                found = []
            names = self._subfolders[parent] = {_folded(each): each for each in sorted(found)}
        return f"{parent}{names.get(_folded(name), name)}/"

    def _tidy_folder(self, place: str) -> str:
        """A prefix that is relative if the folder lies inside the root, by whatever way."""
        tidy = os.path.join(os.path.normpath(place), "")
        if tidy.startswith(self.prefix) and ".." not in place:
            return tidy.removeprefix(self.prefix)
        real, root = (os.path.join(os.path.realpath(path), "") for path in (place, self.prefix))
        return real.removeprefix(root) if real.startswith(root) or ".." in place else tidy

    def _without_bad_names(self, files: list[str]) -> list[str]:
        good = []
        for path in files:
            try:
                path.encode()
            except UnicodeEncodeError:
                if paths.is_audio(path):
                    message = "the file's name is not UTF-8. Rename it, for example with convmv"
                    self.report("bad-name", None, printable(path), message)
            else:
                good.append(path)
        return good


def _is_special(entry: os.DirEntry[str]) -> bool:
    return os.path.exists(entry) and not os.path.isfile(entry)


def _not_text(fault: str) -> UserError:
    return UserError(
        f'{fault}. Save it as UTF-8, or set "encoding": what Windows calls Unicode is utf-16, '
        "and ANSI is cp1251 or cp1252."
    )


def require_encoding(encoding: str) -> None:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise UsageError(
            f'unknown encoding "{encoding}". Give a name such as utf-8, utf-16 or cp1251.'
        ) from None


def _composed(name: str) -> str:
    """macOS stores accents apart from their letters, where a keyboard types them together."""
    return unicodedata.normalize("NFC", name)


def _folded(name: str) -> str:
    return _composed(name).casefold()


def _loose(name: str) -> str:
    return _folded(paths.stem(name))


def _is_utf8(content: bytes) -> bool:
    """Text in another encoding almost never passes, unless it is ASCII."""
    try:
        return "\0" not in content.decode()
    except UnicodeDecodeError:
        return False


def _means(typed: str, actual: str) -> bool:
    """Whether the names agree, but for a suffix that is left out or in another case."""
    if paths.is_audio(typed) and paths.suffix(typed) != paths.suffix(actual):
        return False
    return paths.stem(typed) == _composed(paths.stem(actual))
