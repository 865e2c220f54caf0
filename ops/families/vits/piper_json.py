"""The JSON file that lies beside a Piper voice, and the ids that Piper makes with it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec

from voxrecipe.ops.training.provenance import UNRECORDED, Provenance
from voxrecipe.runner.api import PositiveInt, UserError

BLANK, BOS, EOS = "_", "^", "$"


class _Audio(msgspec.Struct):
    sample_rate: PositiveInt


class _Espeak(msgspec.Struct):
    voice: str


class _Scales(msgspec.Struct):
    noise_scale: float = 0.667
    length_scale: float = 1.0
    noise_w: float = 0.8


class _Language(msgspec.Struct):
    code: str | None = None


class _Ours(msgspec.Struct):
    phonemizer: str | None = None
    provenance: Provenance = UNRECORDED


class PiperJson(msgspec.Struct):
    """The fields without a default are those that Piper requires."""

    audio: _Audio
    espeak: _Espeak
    num_symbols: int
    num_speakers: int
    phoneme_id_map: dict[str, list[int]]
    phoneme_type: Literal["espeak", "text", "pinyin", "hebrew", "japanese", "thai"] = "espeak"
    inference: _Scales = msgspec.field(default_factory=_Scales)
    speaker_id_map: dict[str, int] = {}
    hop_length: int = 256
    language: _Language = msgspec.field(default_factory=_Language)
    vowel_clusters: list[list[str]] = []
    voxrecipe: _Ours | None = None

    def __post_init__(self) -> None:
        if missing := [key for key in (BLANK, BOS, EOS) if key not in self.phoneme_id_map]:
            raise ValueError(f"phoneme_id_map lacks {' and '.join(missing)}")

    @property
    def speakers(self) -> list[str]:
        """By id. Empty for a voice with one speaker."""
        names = {id: name for name, id in self.speaker_id_map.items()}
        return [names.get(id, str(id)) for id in range(self.num_speakers * (self.num_speakers > 1))]

    def ids(self, symbols: Iterable[str]) -> list[int]:
        """Unknown symbols are dropped, as in Piper."""
        table = self.phoneme_id_map
        known = [BOS, *(symbol for symbol in symbols if symbol in table)]
        return [id for symbol in known for id in (*table[symbol], *table[BLANK])] + table[EOS]

    def require_plain_symbols(self, file: Path) -> None:
        if self.phoneme_type not in ("espeak", "text") or self.vowel_clusters:
            needs = "vowel_clusters" if self.vowel_clusters else f"{self.phoneme_type} phonemes"
            raise UserError(f"{file}: the voice needs {needs}. voxrecipe knows espeak and text.")


def beside(model: Path) -> Path:
    return model.with_name(f"{model.name}.json")


def read(file: Path) -> PiperJson:
    try:
        return msgspec.json.decode(file.read_bytes(), type=PiperJson)
    except OSError as error:
        message = f"{file}: {error.strerror}. A Piper voice comes with this file; put it there."
        raise UserError(message) from error
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UserError(f"{file}: not the JSON of a Piper voice ({error}).") from error
