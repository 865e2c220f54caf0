"""Every stored format records its version, and a newer one is refused."""

from typing import TypeVar

import msgspec

from voxrecipe.runner.contract.errors import UserError

T = TypeVar("T")


class Versioned(msgspec.Struct):
    version: int


def require_version(where: object, found: int, known: int) -> None:
    if found > known:
        raise UserError(
            f"{where}: format version {found} is newer than this voxrecipe reads ({known}). "
            "Upgrade voxrecipe."
        )


def decode_versioned(where: object, content: bytes, shape: type[T], known: int) -> T:
    """Decode a JSON object that has a `version`. Raises `msgspec.DecodeError` if it is damaged."""
    # The version comes first: a later release may have changed every other field.
    require_version(where, msgspec.json.decode(content, type=Versioned).version, known)
    return msgspec.json.decode(content, type=shape)
