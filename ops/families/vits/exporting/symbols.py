"""The ids that Piper and sherpa-onnx send, and the voice's own tokens for each.

Neither runtime runs our text rules or Coqui's cleaner. So each character that those rewrite gets
an id of its own, and the graph rewrites it.
"""

import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

from msgspec.structs import replace
from TTS.tts.models.vits import Vits

from voxrecipe.ops.corpus.text import TextRules, normaliser
from voxrecipe.ops.families.vits import config as coqui

RESERVED = ("_", "^", "$")
"""Piper's blank, BOS and EOS. Its C++ library has them as 0, 1 and 2, whatever the JSON says."""
_PROBED = (range(0x09, 0x0B), range(0x20, 0x530), range(0x1E00, 0x2070), range(0x20A0, 0x20C0))
"""Latin, Greek, Cyrillic and punctuation. The capitals of any other alphabet are added."""
_ZEROS = "0\u0660\u06f0\u0966"
"""Western, Arabic, Persian and Devanagari."""


@dataclass(frozen=True)
class SymbolTable:
    ids: dict[str, int]
    spellings: list[str]
    """For each id, the symbols of the voice's alphabet that it stands for."""
    joins: dict[tuple[int, int], int]
    """The id of a letter with its mark, such as `й`, which Piper sends as two."""
    most_marks: int
    collapses_spaces: bool


def symbol_table(model: Vits, rules: TextRules | None) -> SymbolTable:
    tokenizer, language = model.tokenizer, model.config.languages[0]
    alphabet = coqui.alphabet_of(tokenizer)
    rewrite = normaliser(rules or TextRules())
    spellings = {symbol: symbol for symbol in tokenizer.characters.vocab if symbol in alphabet}
    if tokenizer.phonemizer:  # espeak-ng reads the letters, and passes on only this punctuation.
        probed = list(",.:;!?")
    else:
        others = (chr(code) for code in chain(*_PROBED))
        typed = (old for old in (rules.replace if rules else ()) if len(old) == 1)
        probed = [*spellings, *(symbol.upper()[0] for symbol in spellings), *typed, *others]
    for symbol, spelling in _rewritten(
        probed, lambda text: coqui.cleaned(rewrite(text), tokenizer, language)
    ):
        if alphabet.issuperset(spelling):
            spellings[symbol] = spelling
    if not tokenizer.phonemizer:
        spellings |= {s: name for s, name in _digits(model, rules) if s not in spellings}
    spellings = dict.fromkeys(RESERVED, "") | {
        s: spellings[s] for s in spellings if s not in RESERVED
    }

    steps = [step for symbol in spellings for step in _composition(symbol)]
    for part in chain(*steps):
        spellings.setdefault(part, "")
    ids = {symbol: id for id, symbol in enumerate(spellings)}
    return SymbolTable(
        ids={symbol: id for symbol, id in ids.items() if len(symbol) == 1},
        spellings=list(spellings.values()),
        joins={(ids[letter], ids[mark]): ids[joined] for letter, mark, joined in steps},
        most_marks=max(len(list(_composition(symbol))) for symbol in spellings),
        collapses_spaces=" " in alphabet and not tokenizer.phonemizer,
    )


def _digits(model: Vits, rules: TextRules | None) -> Iterator[tuple[str, str]]:
    """Each digit as a word. The graph cannot read a number, but this way it is at least heard."""
    tokenizer, language = model.tokenizer, model.config.languages[0]
    rules = rules or TextRules()
    rewrite = normaliser(replace(rules, language=rules.language or language))
    alphabet = coqui.alphabet_of(tokenizer)
    for digit in range(10):
        name = f" {coqui.cleaned(rewrite(str(digit)), tokenizer, language)} "
        if alphabet.issuperset(name):
            yield from ((chr(ord(zero) + digit), name) for zero in _ZEROS)


def _rewritten(symbols: list[str], rewrite: Callable[[str], str]) -> Iterator[tuple[str, str]]:
    """What each symbol becomes inside a word. Digits depend on their neighbours too much."""
    for symbol in symbols:
        consonant = "б" if unicodedata.name(symbol, "").startswith("CYRILLIC") else "q"
        edge, word = rewrite(consonant), rewrite(consonant + symbol + consonant)
        if not symbol.isdigit() and word.startswith(edge) and word.endswith(edge):
            yield symbol, word.removeprefix(edge).removesuffix(edge)


def _composition(symbol: str) -> Iterator[tuple[str, str, str]]:
    """The steps that put a decomposed symbol together: a letter, a mark, and the two joined."""
    letter, *marks = list(unicodedata.normalize("NFD", symbol))
    for mark in marks if unicodedata.is_normalized("NFC", symbol) else ():
        yield letter, mark, (letter := unicodedata.normalize("NFC", letter + mark))
