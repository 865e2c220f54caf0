"""A CTC model of transformers, such as wav2vec2 or MMS."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from voxrecipe.ops.corpus.audio import Samples
from voxrecipe.ops.listening import SAMPLE_RATE, Recognition
from voxrecipe.ops.models.torch_settings import exact_float32, fast_bfloat16

_LEAST_SAMPLES = SAMPLE_RATE // 4
_LETTER = r"[^\W\d_]"


class Ctc:
    """It takes one clip at a time, since it would hear a batch's padding."""

    def __init__(self, folder: Path, adapter: str | None, device: str) -> None:
        transformers.logging.disable_progress_bar()
        # Not AutoProcessor, which also wants the n-gram model that some CTC models come with.
        self._features = transformers.AutoFeatureExtractor.from_pretrained(folder)
        self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
        self._model: Any = transformers.AutoModelForCTC.from_pretrained(folder, dtype=torch.float32)
        if adapter and adapter != self._tokenizer.target_lang:
            self._tokenizer.set_target_lang(adapter)
            self._model.load_adapter(adapter)
        self._model.to(device)

    @cached_property
    def letters(self) -> dict[str, int]:
        """The token of each letter, in lower case."""
        vocabulary = self._tokenizer.get_vocab()
        return {c.lower(): token for c, token in vocabulary.items() if re.fullmatch(_LETTER, c)}

    def letter_scores(
        self, clip: Samples, *, roughly: bool = False
    ) -> tuple[NDArray[np.float32], float]:
        """The logits as `[frames, tokens]`, and how many samples a frame lasts.

        Rough scores can come twice as fast. They do to place a text that is known.
        """
        padded = np.pad(clip, (0, max(0, _LEAST_SAMPLES - len(clip))))
        inputs = self._features(padded, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        with torch.inference_mode(), exact_float32, fast_bfloat16(enabled=roughly):
            logits = self._model(**inputs.to(self._model.device)).logits[0]
        return logits.float().cpu().numpy(), len(padded) / len(logits)

    def recognise(self, clips: Sequence[Samples]) -> Iterator[Recognition]:
        for clip in clips:
            scores, tokens = torch.from_numpy(self.letter_scores(clip)[0]).log_softmax(-1).max(-1)
            written = scores[tokens != self._tokenizer.pad_token_id]  # Blanks are easy, and many.
            confidence = (written if len(written) else scores).mean()
            yield Recognition(self._tokenizer.decode(tokens).strip(), float(confidence))
