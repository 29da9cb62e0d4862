"""Wraps methods of a toolchain's classes."""

import functools
from collections.abc import Callable
from typing import Any

Method = Callable[..., Any]


def replace_method(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a method with `wrapper`, which gets the original method and then its arguments."""
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(lambda *a, **k: wrapper(original, *a, **k)))
