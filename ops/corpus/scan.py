"""The files of one corpus: read them, find the audio that a row names, and collect findings."""

import os
import unicodedata
from collections import defaultdict
from functools import cached_property

import msgspec

from voxrecipe.ops.corpus import paths
from voxrecipe.ops.corpus.findings import Finding
from voxrecipe.runner.api import UsageError, UserError, printable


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


class Scan:
    def __init__(self, root: str, files: list[str], encoding: str) -> None:
        require_encoding(encoding)
        self.prefix = os.path.join(root, "")
        self.encoding = encoding
        self.findings: list[Finding] = []
        self.files = files if "".join(files).isascii() else self._without_bad_names(files)
        self._listings: dict[str, dict[str, list[str]]] = {}

    @cached_property
    def audio(self) -> list[str]:
        return list(filter(paths.is_audio, self.files))

    def absolute(self, path: str) -> str:
        return path if path.startswith("/") else self.prefix + path

    def report(self, check: str, clip: str | None, origin: str, message: str) -> None:
        self.findings.append(Finding.of(check, clip, origin, message))

    def read(self, path: str) -> str:
        """The text of a file, without byte-order marks: concatenated files have several."""
        try:
            with open(self.absolute(path), "rb", buffering=0) as file:
                text = file.read().decode(self.encoding)
        except OSError as error:
            raise UserError(f"{path}: cannot be read ({error.strerror})") from error
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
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
        if (exact := base + name) in self._audio_set:
            return [exact]
        if (exact := f"{base}wavs/{name}.wav") in self._audio_set:
            return [exact]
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

    @cached_property
    def _audio_set(self) -> frozenset[str]:
        return frozenset(self.audio)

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
            place = self.absolute(folder)
            try:
                names = sorted(filter(paths.is_audio, os.listdir(place)))
            except (OSError, ValueError):
                return listing
            prefix = self._tidy_folder(place)
            for name in names:
                listing[_loose(name)].append(prefix + name)
        return listing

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


def _loose(name: str) -> str:
    return _composed(paths.stem(name)).casefold()


def _means(typed: str, actual: str) -> bool:
    """Whether the names agree, but for a suffix that is left out or in another case."""
    if paths.is_audio(typed) and paths.suffix(typed) != paths.suffix(actual):
        return False
    return paths.stem(typed) == _composed(paths.stem(actual))
