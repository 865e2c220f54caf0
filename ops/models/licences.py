"""The licence that a published model's card states."""

import re
from pathlib import Path

CARDS = ("MODEL_CARD", "README.md")
# Piper's cards have a bullet, and the hub's have YAML at their head.
_LICENCE = re.compile(r"^[ *-]*licen[cs]e: *(\S.*)$", re.IGNORECASE | re.MULTILINE)
_NON_COMMERCIAL = re.compile(r"\bnc\b|non-?commercial|\bcpml\b", re.IGNORECASE)


def stated_licence(folder: Path) -> str | None:
    cards = (folder / card for card in CARDS if (folder / card).is_file())
    stated = _LICENCE.search("\n".join(card.read_text("utf-8", "replace") for card in cards))
    return stated[1].strip().strip("\"'") if stated else None


def licence_warning(model: str, licence: str | None, offspring: str) -> str | None:
    if not licence or not _NON_COMMERCIAL.search(licence):
        return None
    return (
        f"{model} is for non-commercial use only ({licence}), "
        f"and so is every {offspring} made from it"
    )
