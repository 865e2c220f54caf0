"""Greedy decoding with Whisper. Nothing that is decided for a clip depends on its batch."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import WhisperFeatureExtractor, WhisperTokenizer

from voxrecipe.ops.checkpoint import read_foreign_config, read_json
from voxrecipe.ops.corpus.audio import Samples
from voxrecipe.ops.listening import SAMPLE_RATE, Recognition
from voxrecipe.ops.listening.whisper_network import WhisperNetwork
from voxrecipe.ops.models.tensor_files import read_tensors
from voxrecipe.ops.models.torch_settings import exact_float32, fast_bfloat16

_WINDOW, _EARLIEST_CUT, _PAUSE = 30 * SAMPLE_RATE, 20 * SAMPLE_RATE, SAMPLE_RATE // 5
_MOST_TOKENS_A_SECOND = 14
"""Whisper can repeat itself without end on noise."""
_CLOSE_CALL = 0.1
"""Nats between two words. The sampled padding may have chosen wrongly between them."""


@dataclass
class _Draft:
    """What has been written for one window."""

    most_tokens: int
    tokens: list[int] = field(default_factory=list)
    log_probabilities: list[float] = field(default_factory=list)
    language: tuple[str | None, float | None] = (None, None)
    is_doubtful: bool = False


class Whisper:
    """`languages` has each one's token, and is empty for an English-only model."""

    def __init__(
        self,
        weights: Sequence[Path],
        languages: Mapping[str, int],
        language: str | None,
        device: str,
        *,
        in_full: bool,
    ) -> None:
        folder, dtype = weights[0].parent, torch.float32 if device == "cpu" else torch.float16
        tensors = {
            n: t.to(device, dtype) for file in weights for n, t in read_tensors(file).items()
        }
        self._network = WhisperNetwork(read_foreign_config(folder), tensors)
        self._features = WhisperFeatureExtractor.from_pretrained(folder)
        self._tokenizer: Any = WhisperTokenizer.from_pretrained(folder)
        self._languages, self._language, self._in_full = languages, language, in_full
        names = ["startoftranscript", "transcribe", "notimestamps", "endoftext"]
        ids = self._tokenizer.convert_tokens_to_ids([f"<|{name}|>" for name in names])
        self._start, self._task, self._no_timestamps, self._end = ids
        settings = read_json(folder / "generation_config.json", dict[str, Any])
        self._never, self._never_first = (
            settings.get(name) or [] for name in ("suppress_tokens", "begin_suppress_tokens")
        )

    def recognise(self, clips: Sequence[Samples]) -> Iterator[Recognition]:
        split = [list(_windows(clip)) for clip in clips]
        windows = [window for clip in split for window in clip]
        # Long clips must not make the batch larger than the caller chose.
        drafts = (
            draft
            for start in range(0, len(windows), len(clips))
            for draft in self._hear(windows[start : start + len(clips)], self._in_full)
        )
        for clip in split:
            parts = list(islice(drafts, len(clip)))
            tokens = [token for part in parts for token in part.tokens]
            confidence = np.concatenate([part.log_probabilities for part in parts]).mean()
            yield Recognition(self._text(tokens).strip(), float(confidence), *parts[0].language)

    def _hear(self, windows: Sequence[Samples], in_full: bool) -> list[_Draft]:
        with torch.inference_mode(), exact_float32:
            drafts = self._decode(windows, in_full)
        if not in_full and (again := [n for n, draft in enumerate(drafts) if draft.is_doubtful]):
            for index, draft in zip(
                again, self._hear([windows[n] for n in again], True), strict=True
            ):
                drafts[index] = draft
        return drafts

    def _decode(self, windows: Sequence[Samples], in_full: bool) -> list[_Draft]:
        network, clips, drafts = self._network, [], []
        for window in windows:
            mel = self._features(window, sampling_rate=SAMPLE_RATE, return_tensors="pt")
            frames = math.ceil((_WINDOW if in_full else len(window)) / self._features.hop_length)
            with fast_bfloat16(enabled=not in_full):
                clips.append(network.encode(mel.input_features[0], frames))
            most = 10 + round(_MOST_TOKENS_A_SECOND * len(window) / SAMPLE_RATE)
            drafts.append(_Draft(min(most, network.most_tokens - 4)))
        past: list[tuple[Tensor, Tensor]] = []

        def after(tokens: list[int]) -> Tensor:
            return network.decode(torch.tensor(tokens, device=network.device), clips, past)

        logits = after([self._start] * len(drafts))
        if self._languages:
            after(self._choose_languages(drafts, logits))
            after([self._task] * len(drafts))
        logits = after([self._no_timestamps] * len(drafts))
        logits[:, self._never_first] = -math.inf
        writing = drafts
        while rows := self._write(writing, logits):
            if len(rows) < len(writing):
                writing, clips = [writing[row] for row in rows], [clips[row] for row in rows]
                past[:] = [(keys[rows], values[rows]) for keys, values in past]
            logits = after([draft.tokens[-1] for draft in writing])
        return drafts

    def _choose_languages(self, drafts: Sequence[_Draft], logits: Tensor) -> list[int]:
        codes = list(self._languages)
        shares, places = logits[:, list(self._languages.values())].softmax(-1).max(-1)
        for draft, share, place in zip(drafts, shares.tolist(), places.tolist(), strict=True):
            draft.language = codes[place], share
        return [self._languages[self._language or codes[place]] for place in places.tolist()]

    def _write(self, drafts: Sequence[_Draft], logits: Tensor) -> list[int]:
        """Add a token to each draft, and return the rows that go on."""
        logits[:, self._never] = -math.inf
        scores, tokens = (each.tolist() for each in logits.log_softmax(-1).topk(2))
        going_on = []
        for row, (draft, (best, second), pair) in enumerate(
            zip(drafts, scores, tokens, strict=True)
        ):
            draft.tokens.append(pair[0])
            draft.log_probabilities.append(best)
            draft.is_doubtful |= best - second < _CLOSE_CALL and self._are_rivals(pair)
            if pair[0] == self._end:
                continue
            if len(draft.tokens) < draft.most_tokens:
                going_on.append(row)
            else:
                draft.is_doubtful = True
        return going_on

    def _are_rivals(self, tokens: Sequence[int]) -> bool:
        """Whether the choice is between words, and not only about a comma or a capital."""
        first, second = (
            "the end" if token == self._end else "".join(filter(_is_spoken, self._text([token])))
            for token in tokens
        )
        return bool(first and second) and first.casefold() != second.casefold()

    def _text(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True))


def _is_spoken(character: str) -> bool:
    """Outside the Latin alphabet, a token is often part of a letter."""
    return character.isalnum() or character == "\N{REPLACEMENT CHARACTER}"


def _windows(clip: Samples) -> Iterator[Samples]:
    """A clip that is too long for Whisper is cut where it is quietest."""
    while len(clip) > _WINDOW:
        energy = np.cumsum(np.square(clip[_EARLIEST_CUT:_WINDOW], dtype=np.float64))
        cut = _EARLIEST_CUT + int((energy[_PAUSE:] - energy[:-_PAUSE]).argmin()) + _PAUSE // 2
        yield clip[:cut]
        clip = clip[cut:]
    yield clip
