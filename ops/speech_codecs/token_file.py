"""One clip's tokens on disk: a bare `[codebooks, frames]` tensor from `torch.save`."""

import hashlib
import io
from pathlib import Path

import torch
from torch import Tensor

from voxrecipe.ops.speech_codecs.description import TokenizerInfo
from voxrecipe.runner.api import UserError


class DamagedTokens(UserError):
    """The file does not load, so it is of no use to anyone."""


def serialise(tokens: Tensor) -> bytes:
    # Saved to a buffer, the archive is not named after a file, so equal tokens give equal bytes.
    buffer = io.BytesIO()
    torch.save(tokens, buffer)
    return buffer.getvalue()


def load_tokens(path: str | Path) -> Tensor:
    """The int64 `[codebooks, frames]` tokens in a file, whichever program wrote it."""
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror}).") from error
    try:
        tokens = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception as error:  # An unpickler fed other bytes can raise nearly anything.
        raise DamagedTokens(f"{path}: is cut short, or is not a token file.") from error
    if (
        not isinstance(tokens, Tensor)
        or tokens.is_floating_point()
        or 0 in (tokens.ndim, tokens.numel())
    ):
        raise UserError(f"{path}: holds something other than a bare tensor of tokens.")
    return tokens.reshape(-1, tokens.shape[-1]).long()


def digest_tokens(tokens: Tensor) -> str:
    """A digest of the values, which does not depend on how they were saved."""
    content = str(tuple(tokens.shape)).encode() + tokens.numpy().tobytes()
    return hashlib.sha256(content).hexdigest()[:16]


def misfit(tokens: Tensor, info: TokenizerInfo) -> str | None:
    """Why the shape or range of these tokens rules out this tokenizer, or None."""
    if len(tokens) != info.num_codebooks:
        return f"has {len(tokens)} codebooks, not {info.num_codebooks}"
    low, high = map(int, tokens.aminmax())
    if low < 0 or high >= info.codebook_size:
        return f"has codes from {low} to {high}, outside 0 to {info.codebook_size - 1}"
    return None
