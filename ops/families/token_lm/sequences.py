"""How clips become one sequence of tokens, and what is cut from a long one.

    [BOS] prompt <|speech_start|> codes <|speech_end|>

The prompt is `<|user_speech|> codes <|speech_end|>`, or a transcript, or nothing.
The loss covers what follows `<|speech_start|>`. `speech_codecs/token_text.py` spells the codes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from voxrecipe.ops.speech_codecs.description import TokenizerInfo
from voxrecipe.ops.speech_codecs.token_file import digest_tokens, load_tokens, misfit
from voxrecipe.ops.speech_codecs.token_set import TokenClip
from voxrecipe.ops.speech_codecs.token_text import MARKERS, spell
from voxrecipe.ops.training.plan import Example
from voxrecipe.runner.api import UserError

IGNORED = -100


class TokenExample(Example, frozen=True, kw_only=True, gc=False):
    clip: TokenClip
    frames: int
    """How many of the clip's first frames fit."""
    question: TokenClip | None = None
    question_frames: int = 0
    """How many of the question's last frames fit."""
    text: tuple[int, ...] = ()
    cut: int = 0
    """How many tokens did not fit."""


@dataclass(frozen=True)
class SequenceLayout:
    speech: TokenizerInfo
    codebooks: int
    max_length: int
    bos: int | None

    def fit(
        self, clip: TokenClip, question: TokenClip | None = None, text: tuple[int, ...] = ()
    ) -> TokenExample:
        """Shorten an example that is too long: first its prompt, down to half of `max_length`.

        A question loses its start, since its end leads into the reply. A transcript loses its end.
        It then disagrees with its speech, so only the new tokens' first guess is fitted on it.
        """
        markers = (self.bos is not None) + (4 if question else 2)
        room = self.max_length - markers
        prompt = question.frames * self.codebooks if question else len(text)
        speech = clip.frames * self.codebooks
        prompt_room = min(prompt, max(room // 2, room - speech))
        question_frames = prompt_room // self.codebooks if question else 0
        text = text[:prompt_room]
        kept_prompt = question_frames * self.codebooks + len(text)
        frames = min(clip.frames, (room - kept_prompt) // self.codebooks)
        kept = kept_prompt + frames * self.codebooks
        return TokenExample(
            id=f"{question.id} {clip.id}" if question else clip.id,
            length=markers + kept,
            clip=clip,
            frames=frames,
            question=question,
            question_frames=question_frames,
            text=text,
            cut=prompt + speech - kept,
        )


class Vocabulary:
    """Adds to a text tokenizer whichever speech tokens it lacks."""

    def __init__(self, tokenizer: Any, layout: SequenceLayout) -> None:
        self._layout = layout
        count = layout.codebooks * layout.speech.codebook_size
        names = [*MARKERS, *map(spell, range(count))]
        known = len(tokenizer)
        tokenizer.add_tokens(names, special_tokens=True)
        self._user, self._start, self.end, *codes = tokenizer.convert_tokens_to_ids(names)
        self.codes = torch.tensor(codes).view(layout.codebooks, -1)
        groups = [*torch.tensor([[self._user], [self._start], [self.end]]), *self.codes]
        self.ids = torch.cat(groups)
        self.new_groups = [group for group in groups if group[0] >= known]
        """The ids that the model has yet to learn: each marker, and each codebook."""

    def prompt(self, text: Sequence[int]) -> list[int]:
        return [*([] if self._layout.bos is None else [self._layout.bos]), *text, self._start]

    def question(self, codes: Tensor) -> list[int]:
        """What stands in a prompt in place of a text."""
        return [self._user, *self._ids(codes), self.end]

    def sequence(self, example: TokenExample) -> tuple[Tensor, Tensor]:
        """The ids, and the same with `IGNORED` where nothing is to be learned."""
        if question := example.question:
            first = question.frames - example.question_frames
            prompt = self.prompt(self.question(self._load(question)[:, first:]))
        else:
            prompt = self.prompt(example.text)
        speech = self._ids(self._load(example.clip)[:, : example.frames])
        if example.frames == example.clip.frames:  # A cut clip must not teach the model to stop.
            speech.append(self.end)
        return torch.tensor(prompt + speech), torch.tensor([IGNORED] * len(prompt) + speech)

    def _ids(self, codes: Tensor) -> list[int]:
        return self.codes.gather(1, codes[: self._layout.codebooks]).T.flatten().tolist()

    def _load(self, clip: TokenClip) -> Tensor:
        tokens = load_tokens(clip.tokens)
        if digest_tokens(tokens) != clip.digest:
            raise UserError(f"{clip.tokens}: has changed since tokenize ran. Run that step again.")
        if reason := misfit(tokens, self._layout.speech):
            raise UserError(f"{clip.tokens}: {reason}. Run tokenize with overwrite: true.")
        return tokens
