"""Speech tokens as a language model spells them.

Codes go frame by frame. Code `c` of codebook `q` is `<|speech_N|>`, `N = q * codebook_size + c`.
"""

import re

USER, START, END = MARKERS = ("<|user_speech|>", "<|speech_start|>", "<|speech_end|>")
CODE = re.compile(r"<\|speech_([0-9]{1,9})\|>")


def spell(number: int) -> str:
    return f"<|speech_{number}|>"


def numbers_in(text: str) -> list[int]:
    """Of what was generated. The text may begin with its prompt."""
    speech = text.rpartition(START)[2].partition(END)[0]
    return [int(number) for number in CODE.findall(speech)]


def whole_frames(numbers: list[int], codebooks: int, codebook_size: int) -> list[list[int]]:
    """The codes of each run that takes the codebooks in turn. A free sampler can break a run."""
    starts = range(len(numbers) - codebooks + 1)
    runs = (numbers[start : start + codebooks] for start in starts)
    return [
        [number % codebook_size for number in run]
        for run in runs
        if [number // codebook_size for number in run] == [*range(codebooks)]
    ]
