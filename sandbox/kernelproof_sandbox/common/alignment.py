"""Decides which sizes of a 16-bit matrix product are worth padding for the tensor cores."""

from collections.abc import Sequence

_ALIGNMENT = 8  # elements, or 16 bytes
_LEAST_SIZE = 128  # with a smaller size, the copies would cost about what they save


def count_padding(sizes: Sequence[object]) -> list[int]:
    """Returns what to add to each size. One that varies, and so is no number, gets nothing."""
    is_large = all(size >= _LEAST_SIZE for size in sizes if type(size) is int)
    return [-size % _ALIGNMENT if is_large and type(size) is int else 0 for size in sizes]
