"""The rules of a language, read from `languages/<code>.yaml`."""

import re
from functools import cache, cached_property
from pathlib import Path

import msgspec

from voxrecipe.ops.corpus.numbers import NumberWords, Spoken

_FOLDER = Path(__file__).with_name("languages")
_DIGIT = re.compile("[0-9]")


class Language(msgspec.Struct, forbid_unknown_fields=True, dict=True):
    letters: dict[str, str] = {}
    """Lower-case patterns, with their spelling in the standard alphabet. The first match wins."""
    numbers: list[tuple[str, str]] = []
    """Patterns with templates, applied in turn. `{1:ordinal}` says group 1 as an ordinal."""
    symbols: list[tuple[str, str]] = []
    """Patterns with replacements, applied in turn."""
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
        return template.format(
            *(Spoken(group, self.number_words, self.library) for group in groups)
        )

    @cached_property
    def _letters(self) -> re.Pattern[str]:
        return re.compile("|".join(f"({pattern})" for pattern in self.letters), re.IGNORECASE)

    @cached_property
    def _spellings(self) -> list[str]:
        return list(self.letters.values())

    @cached_property
    def _numbers(self) -> list[tuple[re.Pattern[str], str]]:
        return [(re.compile(pattern), template) for pattern, template in self.numbers]

    @cached_property
    def _symbols(self) -> list[tuple[re.Pattern[str], str]]:
        return [(re.compile(pattern), replacement) for pattern, replacement in self.symbols]


def known_languages() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def base_code(code: str) -> str:
    """`uz` for `uz-Cyrl` or `UZ_uz`."""
    return re.split("[-_]", code.lower())[0]


@cache
def load_language(code: str | None) -> Language:
    """No rules at all for a language that has no file."""
    if code is None or base_code(code) not in known_languages():
        return Language()
    return msgspec.yaml.decode((_FOLDER / f"{base_code(code)}.yaml").read_bytes(), type=Language)
