"""What the runtimes and their users need beside the graph."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
from TTS.tts.configs.vits_config import VitsConfig

from voxrecipe.ops.corpus.language import load_language
from voxrecipe.ops.families.vits.exporting.symbols import RESERVED, SymbolTable
from voxrecipe.ops.families.vits.voice import Voice
from voxrecipe.runner.api import first_few, printable

RECORD_VERSION = 1
_PIPER_NAME = re.compile(
    r"(?P<locale>[a-z]{2,3}_[A-Z]{2})-[^-]+-(?P<quality>x_low|low|medium|high)"
)


@dataclass(frozen=True, kw_only=True)
class SideFiles:
    name: str
    dtype: str
    voice: Voice
    config: VitsConfig
    table: SymbolTable
    espeak_voice: str | None
    """None for a voice that reads characters."""

    @property
    def language(self) -> str:
        return str(self.config.languages[0])

    def piper_json(self) -> str:
        args, speakers = self.config.model_args, self.voice.speakers
        # Home Assistant takes a name such as uz_UZ-anvar-medium apart, and wants the same here.
        parts = _PIPER_NAME.fullmatch(self.name)
        content = {
            "dataset": self.name,
            "audio": {"sample_rate": self.config.audio.sample_rate}
            | ({"quality": parts["quality"]} if parts else {}),
            "espeak": {"voice": self.espeak_voice or self.language},
            "language": {"code": parts["locale"] if parts else self.language},
            "inference": {
                "noise_scale": args.inference_noise_scale,
                "length_scale": args.length_scale,
                "noise_w": args.inference_noise_scale_dp,
            },
            "phoneme_type": "espeak" if self.espeak_voice else "text",
            "phoneme_id_map": {symbol: [id] for symbol, id in self.table.ids.items()},
            "num_symbols": len(self.table.spellings),
            "num_speakers": max(len(speakers), 1),
            "speaker_id_map": {name: id for id, name in enumerate(speakers) if len(speakers) > 1},
            "hop_length": self.config.audio.hop_length,
            "voxrecipe": {
                "version": RECORD_VERSION,
                "text_rules": msgspec.to_builtins(self.voice.text_rules),
                "phonemizer": self.voice.phonemizer,
                "provenance": msgspec.to_builtins(self.voice.provenance),
            },
        }
        return json.dumps(content, ensure_ascii=False, indent=2) + "\n"

    def tokens(self) -> str:
        """sherpa-onnx splits a line at white space, and takes one with only an id for the space."""
        listed = (s for s in self.table.ids if s not in "\t\n\r\v\f")
        return "".join(f"{symbol} {self.table.ids[symbol]}\n" for symbol in listed)

    def sherpa_metadata(self) -> dict[str, str]:
        keys = {
            "model_type": "vits",
            "sample_rate": self.config.audio.sample_rate,
            "n_speakers": max(len(self.voice.speakers), 1),
            "language": self.language,
        }
        if self.espeak_voice:
            keys |= {"comment": "piper", "voice": self.espeak_voice, "has_espeak": 1}
        else:
            keys |= {"comment": "coqui", "frontend": "characters", "use_eos_bos": 0}
            keys |= {"add_blank": 1, "blank_id": self.table.ids[RESERVED[0]]}
        return {key: str(value) for key, value in keys.items()}

    def model_card(self) -> str:
        """Plain text, under the name and with the licence line that Piper's voices have."""
        origin, speakers = self.voice.origin, self.voice.speakers
        reads = (
            f"phonemes from espeak-ng ({self.espeak_voice})" if self.espeak_voice else "characters"
        )
        facts = {
            "Language": self.language,
            "Speakers": ", ".join(first_few(speakers, 20)) if len(speakers) > 1 else 1,
            "Sample rate": f"{self.config.audio.sample_rate} Hz",
            "Reads": reads,
            "Weights": self.dtype,
            "Base voice": origin.name if origin else "none recorded",
        }
        if self.voice.phonemizer:
            facts["Trained on the phonemes of"] = self.voice.phonemizer
        if origin:
            facts["License"] = origin.licence or "not stated with the base voice; ask its publisher"
        notes = [f"{origin.warning}."] if origin and origin.warning else []
        notes.append("The licence of the recordings that it was trained on applies too.")
        notes += self._advice_on_text()
        lines = (
            f"* {name}: {' '.join(printable(str(value)).split())}" for name, value in facts.items()
        )
        return "\n".join([f"# Model card for {self.name}", "", *lines, "", *notes, ""])

    def _advice_on_text(self) -> Iterator[str]:
        if not self.espeak_voice:
            digits = "read one by one" if "0" in self.table.ids else "dropped"
            yield f"The app should spell out numbers and abbreviations. Digits are {digits}."
            return
        letters = load_language(self.language).letters.values()
        names = (unicodedata.name(each[0]) for each in letters if each[:1].isalpha())
        for script, _ in Counter(name.split()[0] for name in names).most_common(1):
            yield f"Send text in {script.title()} letters. Others give other phonemes."
        yield (
            "sherpa-onnx 2 needs a lexicon.txt to read text, and skips a word that is not in it. "
            "Its common words, if any, are wordfreq's, under CC BY-SA 4.0."
        )
