"""Tell what a column holds from its cells, where no header says."""

import re
import unicodedata
from collections import Counter
from difflib import SequenceMatcher

import regex

_WORD = re.compile(r"[^\W\d_]+")
_STOP = regex.compile(r"\p{STerm}$")
_SPELLED_OUT = re.compile(r"[\d%&$£€°№+=@#/]")
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff]{3}")
"""Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words."""
_ATTRIBUTE = re.compile(r"\d+[.,]\d+|(fe)?male", re.IGNORECASE)
_ALIKE = 0.75
_LETTERS_PER_SIGN = 20
_LETTERS_PER_ABBREVIATION = 8
_MOST_SAMPLED = 200


def are_attributes(cells: list[str]) -> bool:
    """Durations or genders. Whole numbers may well be spoken digits."""
    return bool(cells) and all(map(_ATTRIBUTE.fullmatch, cells))


def are_sentences(cells: list[str]) -> bool:
    """Words that seldom repeat. A few single words could as well be labels."""
    worded = [cell.strip() for cell in cells if _WORD.search(cell)]
    phrases = sum(" " in cell or bool(_UNSPACED.search(cell)) for cell in worded)
    are_many_words = len(worded) >= 10 and all(map(str.isalpha, worded))
    is_varied = len(set(worded)) * 2 > len(cells)
    return is_varied and (phrases * 2 >= len(worded) or are_many_words)


def are_labels(column: list[str], other: list[str]) -> bool:
    """Whether `column` holds speakers or durations beside the sentences of `other`."""
    if any(" " in cell for cell in column) or not any(" " in cell for cell in other):
        return False
    repeats = len(set(column)) < len(set(other))
    are_numbers = not any(character.isalpha() for cell in column for character in cell)
    filled = [pair for pair in zip(column, other, strict=True) if pair[0]]
    # A short sentence could be its number spelled out, but that would gain no full stop.
    gains_stop = any(_STOP.search(text) and not _STOP.search(cell) for cell, text in filled)
    return repeats or (are_numbers and bool(filled) and (gains_stop or not are_forms(filled)))


def are_forms(pairs: list[tuple[str, str]]) -> bool:
    """Whether most of the pairs are a text and its normalised form."""
    sample = pairs[:: len(pairs) // _MOST_SAMPLED + 1]
    return sum(is_form(*pair) for pair in sample) * 2 > len(sample)


def is_form(text: str, normalised: str) -> bool:
    """Normalising keeps a text's letters, and adds only what signs and abbreviations stand for."""
    if text == normalised or not text:
        return True
    words, spoken = _words(text), _words(normalised)
    letters, spoken_letters = "".join(words), "".join(spoken)
    room = _LETTERS_PER_SIGN * len(_SPELLED_OUT.findall(text))
    room += _LETTERS_PER_ABBREVIATION * text.count(".")
    if len(spoken_letters) > len(letters) / _ALIKE + room or (letters and not spoken_letters):
        return False
    needed = _ALIKE * len(letters)
    if sum(len(word) for word in (Counter(words) & Counter(spoken)).elements()) >= needed:
        return True
    # Of the start only, since this takes quadratic time.
    matcher = SequenceMatcher(None, letters[:300], spoken_letters[:600], autojunk=False)
    return sum(block.size for block in matcher.get_matching_blocks()) >= min(needed, _ALIKE * 300)


def are_transliterated(pairs: list[tuple[str, str]]) -> bool:
    """Whether each second cell could spell the first in other letters, as pinyin or phonemes do."""
    fitting = sum(
        len(two) >= 0.7 * len(one) and (_script(one) != _script(two) or _has_phonemes(two))
        for one, two in pairs
    )
    return fitting * 2 > len(pairs) and len({two for _, two in pairs}) * 2 > len(pairs)


def _words(text: str) -> list[str]:
    plain = text.casefold()
    if not plain.isascii():
        marked = unicodedata.normalize("NFKD", plain)
        plain = "".join(character for character in marked if not unicodedata.combining(character))
    return _WORD.findall(plain)


def _script(text: str) -> str:
    word = _WORD.search(text)
    return unicodedata.name(word[0][0], "").partition(" ")[0] if word else ""


def _has_phonemes(text: str) -> bool:
    return bool(re.search("[\u0250-\u02af\u02c8]|\\b[A-Z]{2}[012]\\b", text))
