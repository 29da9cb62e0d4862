"""Tells from a build's errors whether the emulator lacks a feature or the kernel has a mistake."""

import re

from kernelproof_sandbox.build.request import Diagnostic

from ..request import ExtensionRequest
from ..splitting.tokens import tokenize

HINT = "Check this kernel on a machine with a GPU, or write it without that."

_FEATURES = {
    "inline PTX": r"kp_lacks_inline_ptx|KP_INLINE_PTX|__cvta_\w+|cuda::ptx",
    "tensor cores": r"wmma|nvcuda",
    "cuBLAS": r"cublas\w+|CUBLAS_\w+|\w*CUDABlas\w*|cuda::blas",
    "cuDNN": r"cudnn\w+|CUDNN_\w+|getCudnnHandle",
    "cuRAND's host API": r"curand(Create|Destroy|Generat|Get|Set|Status)\w*|CURAND_\w+",
    "a rare part of cuRAND": r"curand_(poisson|discrete)\w*|curand\w*(Sobol|Mtgp|mtgp)\w*",
    "the offset of torch's CUDA generator": r"CUDAGeneratorImpl::\w+_offset|\w*philox_offset\w*",
    "cuFFT": r"cufft\w+",
    "cuSPARSE": r"cusparse\w+",
    "cuSOLVER": r"cusolver\w+",
    "CUB": r"cub",
    "Thrust": r"thrust",
    "CUTLASS": r"cutlass|cute",
    "libcu++": r"cuda::(atomic|barrier|pipeline|memcpy_async|thread_scope)\w*",
    "grid-wide synchronisation": r"kp_lacks_grid_sync|cudaLaunchCooperativeKernel",
    "tiles of more than 32 threads": r"kp_lacks_multi_warp_tiles",
    "thread block clusters": r"__cluster_dims__|this_cluster|cluster_group",
    "textures and surfaces": r"cuda(Texture|Surface)\w+|(tex|surf)[123]D\w*",
    "CUDA graphs": r"cudaGraph\w+|cudaStream(Begin|End)Capture|CUDAGraph",
    "8-bit and 4-bit floats": r"__nv_fp[468]\w*",
}
_UNKNOWN = re.compile(
    r"declared|not name a|not a member|no member|no matching|undefined|unknown type|no type named"
)
# Names that look like CUDA's. If the emulator lacks one, the kernel is not blamed.
_CUDA_NAME = re.compile(
    r"\b(__\w+|cu[A-Z]\w+|cuda\w*|curand\w*|CU\w+|nv\w+|make_\w+|atomic\w+|gpuAtomic\w+"
    r"|cg|cooperative_groups|r?norm\w*f|cyl_bessel\w+|half\w*|C10_CUDA\w+|kp|KP_\w+)\b"
)


def find_missing_feature(request: ExtensionRequest, errors: list[Diagnostic]) -> Diagnostic | None:
    """Names an unsupported feature that an error mentions, or that is on an error's line.

    A feature that caused no error is ignored.
    """
    for error in errors:
        text = error.message + "\n" + _read_code_at(request, error)
        for feature, names in _FEATURES.items():
            if re.search(rf"\b({names})\b", text):
                return _describe_features(feature, error, _locate_features(request))
    return None


def find_any_feature(request: ExtensionRequest) -> Diagnostic | None:
    """Names the unsupported features in a source that is known to be valid, wherever they are."""
    found = _locate_features(request)
    return next((_describe_features(*first, found) for first in found.items()), None)


def may_be_missing_name(error: Diagnostic) -> bool:
    """Whether an error may be about a part of CUDA that the emulator lacks. Used without nvcc."""
    named = error.message.partition("; did you mean")[0]
    return bool(_CUDA_NAME.search(named) and (_UNKNOWN.search(named) or "half" in named))


def _describe_features(feature: str, place: Diagnostic, found: dict[str, Diagnostic]) -> Diagnostic:
    """Names the source's other such features too, so that no one removes the first in vain."""
    place = place if place.line else found.get(feature, place)  # the linker gives no line
    message = f"The kernel uses {feature}, which cannot be emulated on a CPU."
    if others := [each for each in found if each != feature]:
        message += f" Its source also has {' and '.join(others)}, which cannot be either."
    return Diagnostic(message, place.file, place.line, HINT)


def _locate_features(request: ExtensionRequest) -> dict[str, Diagnostic]:
    """Returns where each feature is first named, outside comments, strings and directives."""
    found: dict[str, Diagnostic] = {}
    for file, text in request.texts.items():
        for token in tokenize(text)[0]:
            if (feature := _name_feature(token.text)) and feature not in found:
                found[feature] = Diagnostic("", file, text.count("\n", 0, token.start) + 1)
    return found


def _name_feature(word: str) -> str | None:
    if word in ("asm", "__asm__"):
        return "inline PTX"
    return next((each for each, names in _FEATURES.items() if re.fullmatch(names, word)), None)


def _read_code_at(request: ExtensionRequest, error: Diagnostic) -> str:
    text = request.texts.get(error.file or "", "")
    lines = text.split("\n")[error.line - 1 : error.line] if error.line else []
    return "".join(lines).partition("//")[0]
