"""Rows of numbers as bytes, to be kept in a step's memo. Half precision is enough for them."""

import numpy as np
from numpy.typing import NDArray


def pack(rows: NDArray[np.float32]) -> bytes:
    return rows.astype("<f2").tobytes()


def unpack(packed: bytes, rows: int) -> NDArray[np.float32]:
    values = np.frombuffer(packed, "<f2").astype(np.float32)
    return values.reshape(rows, len(values) // max(rows, 1))
