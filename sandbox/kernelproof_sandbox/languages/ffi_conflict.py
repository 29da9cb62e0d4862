"""TileLang and TVM need versions of `apache-tvm-ffi` that exclude each other."""

from importlib import metadata

from packaging.requirements import Requirement

from .interface import Diagnostic

APART = "TileLang and TVM cannot share an environment."
_FFI = "apache-tvm-ffi"


def find_ffi_conflict(distribution: str) -> Diagnostic | None:
    """Says why an installed distribution cannot work, if installing the other one broke it."""
    try:
        required, found = metadata.requires(distribution) or [], metadata.version(_FFI)
    except metadata.PackageNotFoundError:
        return None
    for each in map(Requirement, required):
        if each.name == _FFI and not each.specifier.contains(found, prereleases=True):
            message = f"{distribution} needs {_FFI}{each.specifier}, but {found} is installed."
            return Diagnostic(message, hint=f"{APART} Install each in one of its own.")
    return None
