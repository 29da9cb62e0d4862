"""Reports CuTe DSL's compiles to the candidate, and saves what its passes make.

The DSL's own cache is of no use here, because `cute.compile` never reads it.
"""

import hashlib
import io
import time
from typing import Any

import cutlass
from cutlass._mlir import ir
from cutlass.base_dsl.compiler import Compiler
from cutlass.base_dsl.dsl import BaseDSL

from ..host import LanguageHost
from ..in_candidate import pause_limit, record_errors
from ..patching import Method, replace_method
from ..saved_files import SavedFiles

_MODULE = "module.mlirbc"  # host code in LLVM's dialect, with the device code as a constant


def install(host: LanguageHost) -> None:
    compiles = _Compiles(host)
    replace_method(BaseDSL, "generate_original_ir", compiles.trace)
    replace_method(Compiler, "compile", compiles.compile)


class _Compiles:
    """The wrappers of the DSL's methods. Each gets the original, and then its arguments."""

    def __init__(self, host: LanguageHost) -> None:
        self._host, self._saved = host, SavedFiles()
        self._name = ""  # of the function that was traced last

    def trace(self, trace: Method, dsl: Any, *args: Any, **kwargs: Any) -> Any:
        self._name = dsl.funcBody.__name__
        with pause_limit(self._host), record_errors(self._host, self._name):
            return trace(dsl, *args, **kwargs)

    def compile(self, compile_: Method, compiler: Any, *args: Any, **kwargs: Any) -> Any:
        """Runs the compiler's hook itself, since that adds what the module does not determine."""
        hook, compiler._post_compile_hook = compiler._post_compile_hook, None
        try:
            with pause_limit(self._host), record_errors(self._host, self._name):
                module = self._run_passes(compile_, compiler, *args, **kwargs)
        finally:
            compiler._post_compile_hook = hook
        if hook:
            hook(module)
        return module

    def _run_passes(
        self, compile_: Method, compiler: Any, module: Any, pipeline: str, *args: Any, **kwargs: Any
    ) -> Any:
        # The text has no source locations, whose paths differ in every sandbox.
        source = f"{cutlass.CUDA_VERSION}\n{pipeline}\n{module}"
        key = hashlib.sha256(source.encode()).hexdigest()
        if saved := self._saved.read(key).get(_MODULE):
            self._host.note_compiling(0)
            return ir.Module.parse(saved, module.context)
        start = time.monotonic()
        try:
            module = compile_(compiler, module, pipeline, *args, **kwargs)
        finally:
            self._host.note_compiling(time.monotonic() - start)
        if self._host.first_pass:
            module.operation.write_bytecode(content := io.BytesIO())
            self._saved.save(key, _MODULE, content.getvalue())
        return module
