"""The last word: Piper and sherpa-onnx themselves, where they are installed."""

import json
import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from voxrecipe.ops.families.vits import in_runtime
from voxrecipe.ops.families.vits.checking.behaviour import babble
from voxrecipe.ops.families.vits.checking.findings import Findings
from voxrecipe.ops.families.vits.checking.phonemes import TrainedPhonemes, last_entry
from voxrecipe.ops.families.vits.checking.side_files import Description
from voxrecipe.ops.families.vits.onnx_voice import NOISE_OFF, OnnxVoice
from voxrecipe.ops.models.runtimes import installed_version, run_module

_TOLERANCE = 1e-3


def relative_l2(found: Any, expected: Any) -> float:
    """Infinite if the two cannot be compared."""
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    if found.shape != expected.shape or not np.isfinite(found - expected).all():
        return math.inf
    return float(np.linalg.norm(found - expected) / (np.linalg.norm(expected) + 1e-30))


def check_runtimes(
    path: Path,
    voice: OnnxVoice,
    described: Description,
    trained: TrainedPhonemes | None,
    findings: Findings,
) -> list[str]:
    """Returns the runtimes that spoke as ONNX Runtime does."""
    text, speaker = babble(described.symbols, 16), described.speakers - 1
    request = {"model": str(path.absolute()), "speaker": speaker, "text": text}
    piper = described.piper
    wanted = {}
    if piper and piper.phoneme_type in ("espeak", "text"):  # Piper downloads models for the rest.
        wanted["piper-tts"] = request | {"sentences": list(trained.by_text) if trained else []}
        wanted["piper-tts"] |= {"text": "1 2 3"} if described.has_phonemes else {}
    # For phonemes, sherpa-onnx 1 needs espeak-ng's data, and 2 takes them from the caller.
    if described.tokens and not (
        described.has_phonemes and (installed_version("sherpa-onnx") or "").startswith("1.")
    ):
        wanted["sherpa-onnx"] = request | {"has_phonemes": described.has_phonemes}
        lexicon = path.with_name("lexicon.txt")
        if described.has_phonemes and (entry := last_entry(lexicon, findings)):
            wanted["sherpa-onnx"] |= {"lexicon": str(lexicon.absolute()), "text": entry[0]}
            text = entry[1]

    agreed = []
    for runtime, asked in wanted.items():
        if not (release := installed_version(runtime)):
            continue
        id, name = f"runtime.{runtime.partition('-')[0]}", f"{runtime} {release}"
        try:
            spoken = _in_child(runtime, asked)
        except ChildProcessError as error:
            findings.fail(id, name, f"cannot speak with it: {error}")
            continue
        if trained and "phonemes" in spoken:
            trained.compare(list(map(str, spoken["phonemes"])), name, findings)
        expected = voice.run(spoken.get("ids", described.ids(text)), NOISE_OFF, speaker)[0]
        if (error_found := relative_l2(spoken["samples"], expected)) > _TOLERANCE:
            message = f"does not speak as the side files say (relative L2 {error_found:.1e})"
            findings.fail(id, name, message)
        else:
            findings.add("pass", id, name, f"agrees to {error_found:.1e}")
            agreed.append(name)
    return agreed


def _in_child(runtime: str, request: dict[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="voxrecipe-") as folder:
        run_module(in_runtime.__name__, runtime, json.dumps(request), folder=folder)
        with np.load(Path(folder, in_runtime.RESULT_FILE)) as result:
            return dict(result)
