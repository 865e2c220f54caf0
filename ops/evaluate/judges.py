"""The three models that judge a clip. In a recipe, none of them hears the same audio twice."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from voxrecipe.ops.corpus import audio
from voxrecipe.ops.corpus.audio import Samples
from voxrecipe.ops.evaluate.sentences import Sentence
from voxrecipe.ops.families.embedders import embed_waves, encoder_identity, load_embedder
from voxrecipe.ops.listening import SAMPLE_RATE, quality, recognition
from voxrecipe.ops.listening.comparison import Errors, compare
from voxrecipe.ops.models.hub import model_identity
from voxrecipe.runner.api import Step

R = TypeVar("R")


@dataclass(frozen=True, eq=False)
class Utterance:
    """A sentence, as a model or a person said it. Without a text, it is not transcribed."""

    sentence: Sentence
    samples: Samples
    sample_rate: int

    def at(self, rate: int) -> Samples:
        blocks = audio.resample([self.samples], self.sample_rate, rate)
        return np.concatenate([np.zeros(0, np.float32), *blocks])

    @cached_property
    def digest(self) -> str:
        return f"{self.sample_rate}:{hashlib.sha256(self.samples.tobytes()).hexdigest()}"


@dataclass(frozen=True, eq=False)
class Judgement:
    sentence: Sentence
    heard: str
    errors: Errors
    quality: float
    embedding: Samples | None
    """Of unit length. None without a speaker encoder."""


class Judges:
    def __init__(
        self, recognizer: str, language: str | None, encoder: str | None, step: Step | None
    ) -> None:
        self._recognizer_name, self._language, self._step = recognizer, language, step
        self._embedder = load_embedder(encoder, step) if encoder else None
        self._methods = {
            "text": step and (model_identity(recognizer, step), language),
            "embedding": step and encoder and encoder_identity(encoder, step),
        }

    def judge(self, utterances: Sequence[Utterance]) -> list[Judgement]:
        with_text = [each for each in utterances if each.sentence.text]
        texts = self._once("text", str, self._transcribe, with_text)
        qualities = self._once("quality", float, _qualities, utterances)
        vectors = self._once("embedding", list[float], self._embed, utterances)
        return [
            Judgement(
                each.sentence,
                heard := texts.get(each, ""),
                compare(each.sentence.text, heard, self._language),
                qualities[each],
                np.array(vectors[each], np.float32) if self._embedder else None,
            )
            for each in utterances
        ]

    def _once(
        self,
        measure: str,
        kind: type[R],
        work: Callable[[Sequence[Utterance]], Iterable[R]],
        utterances: Sequence[Utterance],
    ) -> dict[Utterance, R]:
        if self._step is None:
            return dict(zip(utterances, work(utterances), strict=True))
        memo, method = self._step.memo(kind), self._methods.get(measure)
        keys = {each: memo.key(measure, method, each.digest) for each in utterances}
        known = memo.find(list(keys.values()))
        if new := {key: each for each, key in keys.items() if key not in known}:
            memo.add(results := dict(zip(new, work(list(new.values())), strict=True)))
            known |= results
        return {each: known[key] for each, key in keys.items()}

    @cached_property
    def _recognizer(self) -> recognition.Recognizer:
        return recognition.Recognizer(self._recognizer_name, self._language, self._step)

    def _transcribe(self, utterances: Sequence[Utterance]) -> Iterable[str]:
        return self._recognizer.transcribe([u.at(SAMPLE_RATE) for u in utterances])

    def _embed(self, utterances: Sequence[Utterance]) -> Iterable[list[float]]:
        if (embedder := self._embedder) is None:
            return [[] for _ in utterances]
        waves = (each.at(embedder.sample_rate) for each in utterances)
        return [vector.tolist() for vector in embed_waves(embedder, waves)]


def _qualities(utterances: Sequence[Utterance]) -> Iterable[float]:
    return (quality.p808(each.at(quality.SAMPLE_RATE)) for each in utterances)
