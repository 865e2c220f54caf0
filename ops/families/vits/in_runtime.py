"""Speaks one text through Piper or sherpa-onnx, with no noise: `python -m ... RUNTIME JSON`.

It lies outside `checking`, whose import of `onnx` would take most of this process's time.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

RESULT_FILE = "spoken.npz"


def _piper(model: str, text: str, speaker: int, sentences: list[str]) -> dict[str, Any]:
    from piper import PiperVoice, SynthesisConfig

    quiet = SynthesisConfig(
        speaker, length_scale=1, noise_scale=0, noise_w_scale=0, normalize_audio=False
    )
    voice = PiperVoice.load(model)
    first, *_ = voice.synthesize(text, quiet)
    phonemes = [" ".join(map("".join, voice.phonemize(each))) for each in sentences]
    return {"samples": first.audio_float_array, "ids": first.phoneme_ids, "phonemes": phonemes}


def _sherpa(
    model: str, text: str, speaker: int, has_phonemes: bool, lexicon: str = ""
) -> dict[str, Any]:
    import sherpa_onnx

    tokens = str(Path(model).with_name("tokens.txt"))
    vits = sherpa_onnx.OfflineTtsVitsModelConfig(
        model=model, tokens=tokens, lexicon=lexicon, noise_scale=0, noise_scale_w=0
    )
    models = sherpa_onnx.OfflineTtsModelConfig(vits=vits)
    engine = sherpa_onnx.OfflineTts(sherpa_onnx.OfflineTtsConfig(models))
    settings = sherpa_onnx.GenerationConfig()
    settings.sid, settings.silence_scale = speaker, 1  # Or it shortens all that is quiet.
    if has_phonemes and not lexicon:
        settings.phoneme_codepoints = [list(map(ord, text))]
    return {"samples": engine.generate(text, settings).samples}


if __name__ == "__main__":
    speak: Any = _piper if sys.argv[1] == "piper-tts" else _sherpa
    np.savez(RESULT_FILE, **speak(**json.loads(sys.argv[2])))
