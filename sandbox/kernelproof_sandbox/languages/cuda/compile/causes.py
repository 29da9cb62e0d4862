"""Replaces a failed build's errors with the mistakes in the submitted code that caused them."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import replace

from kernelproof_sandbox.build.request import Diagnostic
from kernelproof_sandbox.common.source_map import BINDINGS_FILE

from ..request import ExtensionRequest
from .hints import UNDECLARED_FUNCTION
from .punctuation import Punctuation

_CALLED_NAME = re.compile(r"\b(?!(?:for|if|while|switch|return|sizeof|catch)\b)(\w{1,200})\s*\(")


def find_causes(request: ExtensionRequest, errors: Sequence[Diagnostic]) -> list[Diagnostic]:
    """Returns the errors to report, which are never fewer than one if there were any.

    An error about the Nth name in `functions` is placed at line N of `BINDINGS_FILE`.
    """
    causes = list(errors)
    for file, text in request.texts.items():
        if mistake := _find_punctuation_mistake(file, text, causes):
            # A compiler misreads all that follows the mistake, including the generated module.
            elsewhere = [each for each in causes if each.file not in (file, None)]
            earlier = [
                each
                for each in causes
                if each.file == file and (each.line or 0) < (mistake.line or 0)
            ]
            causes = [*earlier, mistake, *elsewhere]
    return [_explain_listed_name(request, each) or each for each in causes]


def _find_punctuation_mistake(file: str, text: str, errors: list[Diagnostic]) -> Diagnostic | None:
    suspects = [each for each in errors if each.file in (file, None)]
    if not suspects:
        return None
    source = Punctuation(file, text)
    if source.has_unterminated_text:
        return None
    semicolons = filter(None, map(source.find_missing_semicolon, suspects))
    return source.find_unpaired_bracket() or next(semicolons, None)


def _explain_listed_name(request: ExtensionRequest, error: Diagnostic) -> Diagnostic | None:
    """Explains an error about a name in `functions` that the generated module cannot bind."""
    names = list(request.functions or ())
    if error.file == BINDINGS_FILE:
        if not error.line or not 1 <= error.line <= len(names):
            return replace(error, file=None, line=None)
        message = f"`functions` lists `{names[error.line - 1]}`, which is overloaded or a template."
        return replace(error, message=message)
    quoted = re.search(r"'([^']+)'", error.message)
    if error.hint != UNDECLARED_FUNCTION or not quoted or quoted[1] not in names:
        return None
    name = quoted[1]
    error = replace(error, file=BINDINGS_FILE, line=names.index(name) + 1)
    declared = set(_CALLED_NAME.findall(request.cpp_text))
    if name in declared:  # in a namespace, perhaps
        return error
    message = f"`functions` lists `{name}`, which cpp_sources does not declare."
    defined = set(_CALLED_NAME.findall(request.cuda_text))
    if name in defined:
        hint = (
            "It must be declared in cpp_sources too: copy its signature from cuda_sources, and "
            "end it with `;`. It must be a host function, not a __global__ kernel."
        )
        return replace(error, message=message, hint=hint)
    similar = difflib.get_close_matches(name, sorted((declared or defined) - set(names)), n=1)
    guess = f" Did you mean `{similar[0]}`?" if similar else ""
    return replace(error, message=message + guess)
