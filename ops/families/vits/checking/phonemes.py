"""The phonemes that the runtimes send, against those that the voice was trained on."""

from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path

from voxrecipe.ops.families.vits.checking.findings import Findings

NUMBERS = "1, 2, 3; 4 5 6? 7 8 9. 10 14 40 100!"
"""Real text in every language."""
_NEARLY_ALIKE = 0.95


@dataclass(frozen=True)
class TrainedPhonemes:
    by_text: dict[str, str]
    are_pipers: bool
    release: str | None
    """Of the Piper that training used."""

    def compare(self, sent: list[str], runtime: str, findings: Findings) -> None:
        id, trained = "piper.phonemes", self.by_text.values()
        pairs = zip(self.by_text, sent, trained, strict=True)
        for text, theirs, ours in (pair for pair in pairs if pair[1] != pair[2]):
            alike = SequenceMatcher(None, "".join(sent), "".join(trained), False).ratio()
            message = f"{runtime} sends {theirs!r}, and the checkpoint reads {ours!r}"
            if self.are_pipers:
                findings.fail(id, repr(text), f"{message}. Check espeak.voice in the JSON")
            else:
                message += ". Tune it with optimize, which uses Piper's phonemes"
                findings.add("warn" if alike > _NEARLY_ALIKE else "fail", id, repr(text), message)
            return
        if self.release not in (None, runtime):
            message = f"the voice was trained on those of {self.release}, which may differ"
            findings.add("warn", id, runtime, message)
        findings.passed(id, f"are the checkpoint's on {len(sent)} texts")


def last_entry(lexicon: Path, findings: Findings) -> tuple[str, str] | None:
    """A word of sherpa-onnx's lexicon, with its phonemes."""
    if not lexicon.is_file():
        return None
    line = lexicon.read_bytes().decode(errors="replace").rstrip().rpartition("\n")[2]
    word, bars, phonemes = line.partition(" || ")
    if not bars:
        message = "its lines are not `word || phonemes`, so sherpa-onnx drops the punctuation"
        findings.add("warn", "sherpa.lexicon", lexicon.name, message)
    return (word, phonemes.replace(" ", "")) if bars else None
