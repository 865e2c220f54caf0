"""Recipes and results are UTF-8 in any locale. File names and arguments are in the locale's."""

import os
import sys


def as_text(argument: str) -> str:
    """An argument or environment value, read as UTF-8 where the locale could not decode it."""
    try:
        return argument.encode("utf-8", "surrogateescape").decode()
    except UnicodeError:
        return argument


def as_file_name(text: str) -> str:
    """A name from a recipe, as its UTF-8 bytes where the locale cannot encode it."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return os.fsdecode(text.encode("utf-8", "surrogatepass"))
    return text


def spelling_fault(path: object) -> str | None:
    """A path must be valid both as a file name and in JSON."""
    try:
        os.fsencode(str(path))
        str(path).encode()
    except UnicodeEncodeError:
        if sys.getfilesystemencoding() == "utf-8":
            return f"the name {path} is not UTF-8. Rename it."
        return f"this locale cannot spell {as_text(str(path))}. Set PYTHONUTF8=1."
    return None


def locale_fault(error: BaseException) -> str | None:
    """What to tell the user, if `error` comes from a locale that is not UTF-8."""
    if isinstance(error, UnicodeEncodeError) and sys.getfilesystemencoding() != "utf-8":
        return spelling_fault(error.object[max(0, error.start - 100) : error.end + 100])
    return None
