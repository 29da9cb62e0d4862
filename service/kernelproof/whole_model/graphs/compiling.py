"""Makes `torch.compiler.is_compiling()` true, for which PyTorch has no public way."""

from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import torch


def pretend_to_compile() -> AbstractContextManager[Any]:
    compiler: Any = torch.compiler
    if hasattr(compiler, "_compile_session_context"):  # torch 2.11 has only the flag
        session: AbstractContextManager[Any] = compiler._compile_session_context()
        return session
    return mock.patch.object(compiler, "_is_compiling_flag", True)
