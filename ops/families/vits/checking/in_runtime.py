"""Speaks one text through Piper or sherpa-onnx, with no noise: `python -m ... RUNTIME JSON`."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

RESULT_FILE = "spoken.npz"


def _piper(model: str, text: str, speaker: int) -> dict[str, Any]:
    from piper import PiperVoice, SynthesisConfig

    quiet = SynthesisConfig(
        speaker, length_scale=1, noise_scale=0, noise_w_scale=0, normalize_audio=False
    )
    first, *_ = PiperVoice.load(model).synthesize(text, quiet)
    return {"samples": first.audio_float_array, "ids": first.phoneme_ids}


def _sherpa(model: str, text: str, speaker: int, has_phonemes: bool) -> dict[str, Any]:
    import sherpa_onnx

    tokens = str(Path(model).with_name("tokens.txt"))
    vits = sherpa_onnx.OfflineTtsVitsModelConfig(
        model=model, tokens=tokens, noise_scale=0, noise_scale_w=0
    )
    models = sherpa_onnx.OfflineTtsModelConfig(vits=vits)
    engine = sherpa_onnx.OfflineTts(sherpa_onnx.OfflineTtsConfig(models, silence_scale=1))
    if not has_phonemes:
        return {"samples": engine.generate(text, sid=speaker).samples}
    settings = sherpa_onnx.GenerationConfig()
    settings.sid, settings.silence_scale = speaker, 1
    settings.phoneme_codepoints = [list(map(ord, text))]
    return {"samples": engine.generate(text, settings).samples}


if __name__ == "__main__":
    speak: Any = _piper if sys.argv[1] == "piper-tts" else _sherpa
    np.savez(RESULT_FILE, **speak(**json.loads(sys.argv[2])))
