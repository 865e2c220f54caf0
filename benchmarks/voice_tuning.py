"""Tunes a published Piper voice on LibriSpeech speakers, given only the base and the data.

Usage: python benchmarks/voice_tuning.py OUT SPEAKER.onnx SPEAKER_FOLDER... [--set STEP.NAME=VALUE]

whisper-base transcribes the clips. Stock Piper then reads 200 new words with the base and with each
tuned voice. wav2vec2 judges the words, and SPEAKER.onnx, through sherpa-onnx, the likeness.

The quality is DNSMOS's P.808, by which the tuning also chooses its blend, on other sentences. The
likeness is each sentence's cosine to the centre of the recordings. The defaults were set without
speaker 2033.

Shorter trials gained nothing from a fitted spectral filter after the decoder, a loss that holds the
decoder to the base's harmonics, a higher `lr`, or log spectra for the posterior encoder. Closing a
small gap in pitch lowered the likeness, so such a gap leaves the sample rate alone.
"""

import argparse
import json
import resource
import subprocess
from pathlib import Path
from statistics import fmean

import jiwer
import listening
import numpy as np
import onnxruntime
import sherpa_onnx
import soxr
from piper import PiperVoice

from voxrecipe.ops.corpus import audio
from voxrecipe.ops.listening import SAMPLE_RATE
from voxrecipe.ops.listening.comparison import comparable
from voxrecipe.ops.listening.quality import p808
from voxrecipe.ops.listening.recognition import Recognizer
from voxrecipe.ops.models.hub import locate_model

SENTENCES = [
    *listening.SENTENCES,
    "Our neighbours keep five sheep in the field behind their barn.",
    "Would you like some more soup before the guests come?",
    "The captain shouted, but the wind carried his voice away.",
    "I should have known that the shop closes early on Monday.",
    "A thin yellow moon was rising above the church.",
    "Her youngest daughter plays the piano every evening after supper.",
    "Take the second turning and follow the path up the hill.",
    "Several people asked whether the bridge was safe to cross.",
    "He found the missing key under a pile of books.",
    "You must promise to write as soon as you arrive.",
]


def tune(speaker, base, out, changes):
    """The exported file, and the CPU seconds that the run took."""
    english = {"language": "en"}
    steps = {
        "clips": ("segment", {"input": str(speaker), "max_duration": 10} | english),
        "text": (
            "transcribe",
            {"data": "${steps.clips.dataset}", "recognizer": "openai/whisper-base"} | english,
        ),
        "audio": ("resample", {"input": "${steps.text.dataset}", "trim_silence": True} | english),
        "tune": ("optimize", {"checkpoint": base, "data": "${steps.audio.dataset}"}),
        "onnx": ("export", {"checkpoint": "${steps.tune.best}"}),
    }
    listed = [{"id": id, "op": op, "with": params} for id, (op, params) in steps.items()]
    out.mkdir(parents=True, exist_ok=True)
    (recipe := out / "recipe.yaml").write_text(json.dumps({"version": 1, "steps": listed}))
    command = ["voxrecipe", "run", recipe, "--out", out / "run", *(f"--set={c}" for c in changes)]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, check=True)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return out / "run" / "onnx" / "voice" / "model.onnx", seconds


class Judges:
    def __init__(self, speaker_model):
        self._recognizer = Recognizer("facebook/wav2vec2-base-960h", "en")
        config = sherpa_onnx.SpeakerEmbeddingExtractorConfig(model=speaker_model)
        self._encoder = sherpa_onnx.SpeakerEmbeddingExtractor(config)

    def embed(self, clip):
        stream = self._encoder.create_stream()
        stream.accept_waveform(SAMPLE_RATE, clip)
        stream.input_finished()
        return unit(np.array(self._encoder.compute(stream)))

    def hear(self, file):
        """The word error rate, the quality, and each sentence's embedding."""
        onnxruntime.set_seed(0)
        voice = PiperVoice.load(file)
        spoken = (listening.say(voice, text) for text in SENTENCES)
        clips = [soxr.resample(each, voice.config.sample_rate, SAMPLE_RATE) for each in spoken]
        # wav2vec2 mishears a word that starts with the clip.
        heard = self._recognizer.transcribe([np.pad(clip, 3200) for clip in clips])
        sides = ([comparable(text, "en") for text in side] for side in (SENTENCES, heard))
        return jiwer.wer(*sides), fmean(map(p808, clips)), np.stack(list(map(self.embed, clips)))


def unit(vector):
    return vector / np.linalg.norm(vector)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("speaker_model")
    parser.add_argument("speakers", nargs="+", type=lambda text: Path(text).absolute())
    parser.add_argument("--base", default=listening.PUBLISHED)
    parser.add_argument("--set", action="append", default=[], metavar="STEP.NAME=VALUE")
    args = parser.parse_args()
    judges = Judges(args.speaker_model)
    base = judges.hear(locate_model(args.base, []))
    for speaker in args.speakers:
        file, seconds = tune(speaker, args.base, args.out / speaker.name, args.set)
        real = [audio.load(clip, SAMPLE_RATE) for clip in sorted(speaker.rglob("*.flac"))]
        centre = unit(sum(map(judges.embed, real)))
        print(
            f"{speaker.name} | {seconds:.0f} CPU s | recordings' P.808 {fmean(map(p808, real)):.2f}"
        )
        for name, (wer, quality, vectors) in {"base": base, "tuned": judges.hear(file)}.items():
            likeness = (vectors @ centre).mean()
            scores = f"WER {wer:.1%} | P.808 {quality:.2f} | likeness {likeness:.3f}"
            print(f"{speaker.name} | {name} | {scores}", flush=True)


if __name__ == "__main__":
    main()
