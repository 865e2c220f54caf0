"""A speaker is a reference clip: the runtimes take the voice from one recording's vector."""

import io
import re
from collections.abc import Iterable, Sequence

import soundfile
import torch
from torch import Tensor

from voxrecipe.ops.corpus import audio
from voxrecipe.ops.families import FAMILIES
from voxrecipe.ops.families.qwen3_tts.folder import ModelFolder
from voxrecipe.ops.speech_codecs.token_set import TokenClip
from voxrecipe.runner.api import Step, UserError

SAMPLE_RATE = 24000
_IDEAL_FRAMES = 100
"""Eight seconds."""
_CANDIDATES = 8


def reference_wav(clip: str) -> bytes:
    return audio.wav_bytes(audio.load(clip, SAMPLE_RATE), SAMPLE_RATE)


class SpeakerEncoder:
    """The model's own."""

    def __init__(self, model: ModelFolder, step: Step | None) -> None:
        load = FAMILIES["speaker-encoder"].embedder
        assert load
        self._embedder = load(str(model.path), step)

    def vector(self, clip: str) -> Tensor:
        """Of the clip as it is published, in 16 bits."""
        samples, _ = soundfile.read(io.BytesIO(reference_wav(clip)), dtype="float32")
        if len(samples) < self._embedder.min_samples:
            raise UserError(f"{clip}: is too short to take a voice from. Add a longer clip.")
        return torch.tensor(self._embedder.embed(samples)[0], dtype=torch.float32)

    def most_typical(self, clips: Sequence[TokenClip]) -> tuple[TokenClip, Tensor]:
        """Of one speaker's clips of a good length, the nearest to their mean, and its vector."""
        clips = sorted(clips, key=lambda c: (abs(c.frames - _IDEAL_FRAMES), c.id))[:_CANDIDATES]
        vectors = torch.stack([self.vector(clip.audio) for clip in clips])
        best = int(torch.cosine_similarity(vectors, vectors.mean(0, keepdim=True)).argmax())
        return clips[best], vectors[best]


def file_names(speakers: Iterable[str]) -> dict[str, str]:
    """A WAV for each, with names that differ on any file system."""
    files: dict[str, str] = {}
    for speaker in speakers:
        stem = re.sub(r"[^\w-]+", "-", speaker.lower()).strip("-")[:50] or "speaker"
        is_taken = f"{stem}.wav" in files.values()
        files[speaker] = f"{stem}.{len(files)}.wav" if is_taken else f"{stem}.wav"
    return files
