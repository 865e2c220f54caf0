"""Piper's JSON, and sherpa-onnx's metadata and `tokens.txt`, against the graph and each other."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import onnx

from voxrecipe.ops.families.vits import piper_json
from voxrecipe.ops.families.vits.alphabet import named
from voxrecipe.ops.families.vits.checking.findings import Findings, Status
from voxrecipe.ops.families.vits.checking.structure import input_names
from voxrecipe.ops.families.vits.piper_json import BLANK, BOS, EOS, PiperJson
from voxrecipe.runner.api import UserError, first_few

_REQUIRED_KEYS = ("sample_rate", "n_speakers", "language", "comment")
_NUMBER_KEYS = (
    "sample_rate",
    "n_speakers",
    "add_blank",
    "blank_id",
    "use_eos_bos",
    "bos_id",
    "eos_id",
)
_SKIPPED_TOKENS = ("<PAD>", "<EOS>", "<BOS>", "<BLNK>")
_ENDS = "which ends sherpa-onnx's process"


@dataclass(frozen=True)
class Description:
    """What the side files say of a voice. A runtime that cannot load it has None."""

    piper: PiperJson | None
    tokens: dict[str, int] | None
    metadata: dict[str, str]

    @property
    def has_phonemes(self) -> bool:
        if self.piper:
            return self.piper.phoneme_type != "text"
        return self.metadata.get("frontend") != "characters"

    @property
    def speakers(self) -> int:
        return max(self.piper.num_speakers if self.piper else int(self.metadata["n_speakers"]), 1)

    @property
    def sample_rate(self) -> int:
        return self.piper.audio.sample_rate if self.piper else int(self.metadata["sample_rate"])

    @property
    def symbols(self) -> list[str]:
        listed = self.piper.phoneme_id_map if self.piper else self.tokens or {}
        return [symbol for symbol in listed if len(symbol) == 1 and symbol not in (BLANK, BOS, EOS)]

    def ids(self, text: str) -> list[int]:
        """For characters or phonemes: as Piper makes them, or else as sherpa-onnx does."""
        if self.piper:
            return self.piper.ids(unicodedata.normalize("NFD", text))
        tokens = self.tokens or {}
        known = [tokens[symbol] for symbol in text if symbol in tokens]
        is_pipers = self.has_phonemes and {BLANK, BOS, EOS} <= tokens.keys()
        if is_pipers or self.metadata.get("add_blank") == "1":
            blank = tokens[BLANK] if is_pipers else int(self.metadata.get("blank_id", 0))
            known = [blank, *(each for id in known for each in (id, blank))]
        return [tokens[BOS], *known, tokens[EOS]] if is_pipers else known


def check_side_files(path: Path, model: onnx.ModelProto, findings: Findings) -> Description | None:
    """None if neither runtime could load the voice."""
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    json_file, tokens_file = piper_json.beside(path), path.with_name("tokens.txt")
    is_for_sherpa = tokens_file.exists() or any(key in metadata for key in _REQUIRED_KEYS)
    piper = tokens = None
    if json_file.exists():
        piper = _check_piper(json_file, input_names(model.graph), findings)
    else:
        status: Status = "warn" if is_for_sherpa else "fail"
        findings.add(
            status, "piper.json", json_file.name, "missing, so Piper cannot load the voice"
        )
    if is_for_sherpa:
        _check_metadata(metadata, input_names(model.graph), findings)
        tokens = _read_tokens(tokens_file, metadata.get("frontend") == "characters", findings)
    else:
        message = f"the file has none, {_ENDS}. Export it again with voxrecipe to add it"
        findings.add("warn", "sherpa.metadata", "", message)
    if findings.has_failed("sherpa."):
        tokens = None
    if piper and tokens:
        _check_agreement(piper, tokens, metadata, findings)
    return Description(piper, tokens, metadata) if piper or tokens else None


def _check_piper(file: Path, inputs: list[str], findings: Findings) -> PiperJson | None:
    try:
        piper = piper_json.read(file)
    except UserError as error:
        findings.fail("piper.json", file.name, str(error).removeprefix(f"{file}: ").rstrip("."))
        return None
    table = piper.phoneme_id_map
    if (piper.num_speakers > 1) != ("sid" in inputs):
        sent = (
            "sends sid, which the graph does not take"
            if piper.num_speakers > 1
            else "sends no sid, which the graph needs"
        )
        findings.fail("piper.speakers", "num_speakers", f"is {piper.num_speakers}, so Piper {sent}")
    if "langid" in inputs:
        findings.fail("piper.json", "langid", "Piper never sends this input")
    if beyond := [
        name
        for name, id in piper.speaker_id_map.items()
        if not 0 <= id < max(piper.num_speakers, 1)
    ]:
        findings.fail(
            "piper.speakers", "speaker_id_map", f"{_listed(beyond)} lie beyond num_speakers"
        )
    if [table[BLANK], table[BOS], table[EOS]] != [[0], [1], [2]]:
        message = "_ ^ and $ are not 0, 1 and 2, which Piper's C++ library takes them to be"
        findings.add("warn", "piper.symbols", "phoneme_id_map", message)
    if piper.phoneme_type == "text":
        parts = {
            symbol: unicodedata.normalize("NFD", symbol) for symbol in table if len(symbol) == 1
        }
        if lost := [symbol for symbol in parts if not table.keys() >= set(parts[symbol])]:
            message = (
                "Piper splits these into a letter and a mark, and the map lacks one of the two"
            )
            findings.fail(
                "piper.symbols", "phoneme_id_map", f"{message}: {_listed(map(named, lost))}"
            )
    findings.passed("piper.json", "has every field that Piper requires")
    return piper


def _check_metadata(metadata: dict[str, str], inputs: list[str], findings: Findings) -> None:
    for key in _REQUIRED_KEYS:
        if not metadata.get(key):
            findings.fail("sherpa.metadata", key, f"missing, {_ENDS}")
    for key in _NUMBER_KEYS:
        if metadata.get(key) and not (metadata[key].isascii() and metadata[key].isdigit()):
            findings.fail(
                "sherpa.metadata", key, f"is {metadata[key]!r}, and must be a whole number"
            )
    if findings.has_failed("sherpa.metadata"):
        return
    if not any(word in metadata["comment"] for word in ("coqui", "piper")):
        message = 'lacks "coqui" or "piper", so sherpa-onnx sends the scales as three inputs'
        findings.fail("sherpa.metadata", "comment", message)
    if metadata.get("frontend") == "characters" and "use_eos_bos" not in metadata:
        message = "missing, so sherpa-onnx wraps each sentence in BOS and EOS. Set it to 0 or 1"
        findings.fail("sherpa.metadata", "use_eos_bos", message)
    if int(metadata["n_speakers"]) > 1 and "sid" not in inputs:
        findings.fail("sherpa.metadata", "n_speakers", "is above 1, but the graph takes no sid")
    findings.passed("sherpa.metadata", "has every key that sherpa-onnx requires")


def _read_tokens(file: Path, has_characters: bool, findings: Findings) -> dict[str, int] | None:
    try:
        lines = file.read_bytes().splitlines()
    except OSError as error:
        findings.fail(
            "sherpa.tokens", file.name, f"{error.strerror}, so sherpa-onnx cannot load the voice"
        )
        return None
    tokens: dict[str, int] = {}
    for number, line in enumerate(lines, 1):
        *before, id = line.split() or [b""]
        symbol, where = b" ".join(before).decode(errors="replace") or " ", f"{file.name}:{number}"
        if has_characters and symbol in _SKIPPED_TOKENS:
            continue
        if len(symbol) != 1 or not id.isdigit():
            findings.fail("sherpa.tokens", where, f"is not one character and an id, {_ENDS}")
            break
        if symbol in tokens:
            findings.fail("sherpa.tokens", where, f"repeats {named(symbol)}, {_ENDS}")
            break
        tokens[symbol] = int(id)
    if not lines:
        findings.fail("sherpa.tokens", file.name, "is empty")
    findings.passed("sherpa.tokens", f"lists {len(tokens)} symbols")
    return tokens


def _check_agreement(
    piper: PiperJson, tokens: dict[str, int], metadata: dict[str, str], findings: Findings
) -> None:
    stated = {
        "sample_rate": (int(metadata["sample_rate"]), piper.audio.sample_rate),
        "n_speakers": (max(int(metadata["n_speakers"]), 1), max(piper.num_speakers, 1)),
        "frontend": (
            "text" if metadata.get("frontend") == "characters" else "phonemes",
            "text" if piper.phoneme_type == "text" else "phonemes",
        ),
    }
    for key, (inside, beside) in stated.items():
        if inside != beside:
            findings.fail("files.agree", key, f"the metadata says {inside}, and the JSON {beside}")
    table = piper.phoneme_id_map
    shared = (symbol for symbol in tokens if table.get(symbol) and symbol not in (BLANK, BOS, EOS))
    if differing := [named(symbol) for symbol in shared if table[symbol] != [tokens[symbol]]]:
        findings.fail(
            "files.agree", "tokens.txt", f"has other ids than the JSON for {_listed(differing)}"
        )
    findings.passed("files.agree", "the JSON, the metadata and tokens.txt say the same")


def _listed(items: Iterable[str]) -> str:
    return ", ".join(first_few(list(items), 5))
