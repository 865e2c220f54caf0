"""The published voice that a model started from, and its licence."""

from pathlib import Path

import msgspec

from voxrecipe.ops.models.licences import licence_warning, stated_licence


class BaseVoice(msgspec.Struct, frozen=True):
    name: str
    licence: str | None

    @classmethod
    def of(cls, name: str, path: Path) -> "BaseVoice":
        """`name` is what the user wrote, and `path` is where it was found."""
        folder = path if path.is_dir() else path.parent
        licence = stated_licence(folder)
        if not Path(name).exists():
            return cls(name, licence)
        # A path would tell of the user's machine, but a name like model.pth tells nothing.
        return cls(
            path.name if path.suffix in ("", ".onnx") else f"{folder.name}/{path.name}", licence
        )

    @property
    def warning(self) -> str | None:
        return licence_warning(self.name, self.licence, "voice")
