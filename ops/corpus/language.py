"""The spelling and number rules of a language, read from `languages/<code>.yaml`."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache, cached_property
from pathlib import Path

import msgspec

_MOST_DIGITS = 15
"""A longer number is a code, and is read digit by digit."""
_FOLDER = Path(__file__).with_name("languages")
_TAG = re.compile(r"([a-z]{2,3})((?:-[a-z]{4})?(?:-(?:[a-z]{2}|[0-9]{3}))?)(?:-|$)")
"""A language, then its script and region. Tools add subtags that no standard knows."""
_DIGIT = re.compile("[0-9]")
_OPENS = r"""(?:(?<![^\s(\["'«“„—–])|(?<=[^\W\d_]-))"""
_CLOSES = r"""(?=[.,!?;:…)\]"'»”]{0,5}(?:\s|$|[—–](?!\s?[0-9]))|-[^\W\d_])"""


class NumberWords(msgspec.Struct, forbid_unknown_fields=True):
    """A regular decimal system, as the Turkic languages have."""

    units: list[str]
    """Zero to nine."""
    tens: list[str]
    """Ten to ninety."""
    scales: dict[int, str]
    """Largest first."""
    bare: list[int]
    """Round numbers that are said without "one"."""
    ordinal: list[tuple[str, str]]
    """The first pattern that matches the cardinal, with its replacement."""

    def say(self, number: int, form: str) -> str:
        if number in self.bare:
            cardinal = self.scales[number]
        else:
            cardinal = " ".join(self._words(number)) or self.units[0]
        if form != "ordinal":
            return cardinal
        pattern, ending = next(rule for rule in self.ordinal if re.search(rule[0], cardinal))
        return re.sub(pattern, ending, cardinal, count=1)

    def _words(self, number: int) -> list[str]:
        words: list[str] = []
        for scale, name in self.scales.items():
            count, number = divmod(number, scale)
            if count:
                words += self.say(count, "cardinal"), name
        tens, units = divmod(number, 10)
        if tens:
            words.append(self.tens[tens - 1])
        if units:
            words.append(self.units[units])
        return words


class Spoken:
    """A group of a match, to be put in a template.

    The forms are `cardinal`, `ordinal`, `year`, `digits`, `count` (a cardinal that ignores leading
    zeros), `joined` (the digits themselves, without what groups them), and any table of `names`.
    """

    def __init__(self, text: str, language: "Language") -> None:
        self.text, self.language = text, language

    def __format__(self, form: str) -> str:
        if not form:
            return self.text
        if form in self.language.names:
            return self.language.names[form][self.text]
        digits = re.sub("[^0-9]", "", self.text)
        if form == "joined":
            return digits
        is_code = len(digits) > _MOST_DIGITS or (digits.startswith("0") and form == "cardinal")
        if form == "digits" or is_code:
            names = {digit: self._say(int(digit), "cardinal") for digit in set(digits)}
            return " ".join(names[digit] for digit in digits)
        return self._say(int(digits), "cardinal" if form == "count" else form)

    def _say(self, number: int, form: str) -> str:
        if words := self.language.number_words:
            return words.say(number, form)
        from num2words import num2words

        # Its commas would be trained as pauses that the speaker never made.
        return str(num2words(number, lang=self.language.library, to=form)).replace(",", "")


class Language(msgspec.Struct, forbid_unknown_fields=True, dict=True):
    letters: dict[str, str] = {}
    """Lower-case patterns, with their spelling in the standard alphabet. The first match wins."""
    numbers: list[tuple[str, str]] = []
    """Patterns with templates, applied in turn. `{1:ordinal}` says group 1 as an ordinal."""
    symbols: list[tuple[str, str]] = []
    """Patterns with replacements, applied in turn."""
    names: dict[str, dict[str, str]] = {}
    """Tables for the templates: `{1:month}` looks group 1 up in the table `month`."""
    sure: list[str] = []
    """The forms of numbers and symbols that people read as the rules do. Others are guesses."""
    unsure: list[str] = []
    """Exceptions to those."""
    numerals: str | None = None
    """A pattern for numbers that are written in letters, which no rule reads."""
    library: str | None = None
    """The language's code in num2words."""
    number_words: NumberWords | None = None
    """For a language that num2words lacks."""

    def respell(self, text: str) -> str:
        """Bring `text` to the language's standard alphabet."""
        if not self.letters or (text.isascii() and "`" not in text):
            return text
        return self._letters.sub(self._respell, text)

    def spell_out(self, text: str) -> str:
        if _DIGIT.search(text):
            for pattern, template in self._numbers:
                text = pattern.sub(lambda match: self._say(match, template), text)  # noqa: B023
        for pattern, replacement in self._symbols:
            text = pattern.sub(replacement, text)
        return text

    def doubts(self, text: str) -> list[str]:
        """The parts of a respelled text that `spell_out` can only guess at, or leaves unsaid."""
        found = re.findall(self.numerals, text) if self.numerals else []
        if has_signs(text):
            found += (match[0] for match in self._unsure.finditer(text))
            found += filter(has_signs, self._sure.sub(" ", text).split())
        return found

    def _respell(self, match: re.Match[str]) -> str:
        spelling = self._spellings[(match.lastindex or 1) - 1]
        if not match[0][0].isupper():
            return spelling
        text, start, end = match.string, match.start(), match.end()
        following = text[end : end + 1]
        in_capitals = (
            following.isupper()
            or match[0][1:].isupper()
            or (text[start - 1 : start].isupper() and not following.islower())
        )
        return spelling.upper() if in_capitals else spelling.capitalize()

    def _say(self, match: re.Match[str], template: str) -> str:
        groups = (match[0], *match.groups(""))
        return template.format(*(Spoken(group, self) for group in groups))

    @cached_property
    def _letters(self) -> re.Pattern[str]:
        return re.compile("|".join(f"({pattern})" for pattern in self.letters), re.IGNORECASE)

    @cached_property
    def _sure(self) -> re.Pattern[str]:
        return re.compile(f"{_OPENS}(?:{'|'.join(self.sure) or '(?!)'}){_CLOSES}")

    @cached_property
    def _unsure(self) -> re.Pattern[str]:
        return re.compile("|".join(self.unsure) or "(?!)")

    @cached_property
    def _spellings(self) -> list[str]:
        return list(self.letters.values())

    @cached_property
    def _numbers(self) -> list[tuple[re.Pattern[str], str]]:
        return [(re.compile(pattern), template) for pattern, template in self.numbers]

    @cached_property
    def _symbols(self) -> list[tuple[re.Pattern[str], str]]:
        return [(re.compile(pattern), replacement) for pattern, replacement in self.symbols]


def has_signs(text: str) -> bool:
    """Whether it holds a digit or a symbol, which stands for a word."""
    return any(map(_is_sign, set(text)))


@cache
def _is_sign(character: str) -> bool:
    return (
        unicodedata.category(character) in ("Nd", "No", "Sc", "Sm", "So")
        or character in "#@/\\%‰&§"
    )


def known_languages() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


@cache
def base_code(code: str) -> str:
    """One name for a language: `uz` for `uz-Cyrl`, `UZ_uz` or `uzb`, and `zh` for `cmn`."""
    import langcodes

    if not (tag := _TAG.match(_folded(code))):
        return _folded(code).partition("-")[0]
    name = str(langcodes.Language.get(tag[1]).prefer_macrolanguage().language)
    return "no" if name == "nb" else name


def closest_language(code: str, known: Iterable[str]) -> str | None:
    """Of a tool's names for its languages, the one for `code`: `es-419` for `es-MX`."""
    import langcodes

    def standard(name: str) -> str:
        tag = _TAG.match(_folded(name))
        return base_code(name) + tag[2] if tag else "und"

    def remoteness(name: str) -> tuple[bool, list[int], int, str]:
        wanted = standard(code), base_code(code)  # A tie goes to the language's usual form.
        distances = [langcodes.tag_distance(each, standard(name)) for each in wanted]
        return _folded(name) != _folded(code), distances, len(name), name

    same = (name for name in known if base_code(name) == base_code(code))
    return min(same, key=remoteness, default=None)


def _folded(code: str) -> str:
    return code.lower().replace("_", "-")


@cache
def load_language(code: str | None) -> Language:
    """No rules at all for a language that has no file."""
    if code is None or base_code(code) not in known_languages():
        return Language()
    return msgspec.yaml.decode((_FOLDER / f"{base_code(code)}.yaml").read_bytes(), type=Language)
