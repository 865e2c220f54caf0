"""The published voice that a model started from, and its licence."""

import re
from pathlib import Path

import msgspec

# Piper's cards have a bullet, and the hub's have YAML at their head.
_LICENCE = re.compile(r"^[ *-]*licen[cs]e: *(\S.*)$", re.IGNORECASE | re.MULTILINE)
_NON_COMMERCIAL = re.compile(r"\bnc\b|non-?commercial|\bcpml\b", re.IGNORECASE)
CARDS = ("MODEL_CARD", "README.md")


class BaseVoice(msgspec.Struct, frozen=True):
    name: str
    licence: str | None

    @classmethod
    def of(cls, name: str, path: Path) -> "BaseVoice":
        """`name` is what the user wrote, and `path` is where it was found."""
        folder = path if path.is_dir() else path.parent
        cards = (folder / card for card in CARDS if (folder / card).is_file())
        stated = _LICENCE.search("\n".join(card.read_text("utf-8", "replace") for card in cards))
        licence = stated[1].strip() if stated else None
        if not Path(name).exists():
            return cls(name, licence)
        # A path would tell of the user's machine, but a name like model.pth tells nothing.
        return cls(
            path.name if path.suffix in ("", ".onnx") else f"{folder.name}/{path.name}", licence
        )

    @property
    def warning(self) -> str | None:
        if self.licence and _NON_COMMERCIAL.search(self.licence):
            return (
                f"{self.name} is for non-commercial use only ({self.licence}), "
                "and so is every voice made from it"
            )
        return None
