"""Numbers in words."""

import re

import msgspec

_MOST_DIGITS = 15
"""A longer number is a code, and is read digit by digit."""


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
    zeros), and `joined` (the digits themselves, without what groups them).
    """

    def __init__(self, text: str, words: NumberWords | None, library: str | None) -> None:
        self.text, self.words, self.library = text, words, library

    def __format__(self, form: str) -> str:
        if not form:
            return self.text
        digits = re.sub("[^0-9]", "", self.text)
        if form == "joined":
            return digits
        is_code = len(digits) > _MOST_DIGITS or (digits.startswith("0") and form == "cardinal")
        if form == "digits" or is_code:
            return " ".join(self._say(int(digit), "cardinal") for digit in digits)
        return self._say(int(digits), "cardinal" if form == "count" else form)

    def _say(self, number: int, form: str) -> str:
        if self.words:
            return self.words.say(number, form)
        from num2words import num2words

        # Its commas would be trained as pauses that the speaker never made.
        return str(num2words(number, lang=self.library, to=form)).replace(",", "")
