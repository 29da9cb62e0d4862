"""Formats a model's profile, and the result of optimizing it, as plain text."""

import math
from collections.abc import Iterator, Sequence

from kernelproof.whole_model.records import HotSpot, Profile, Report, Result, Work

_ORIGINS = {
    "library": "the search (library)",
    "inductor": "the search (Inductor)",
    "database": "the search (database)",
    "model": "a language model",
}
_MAX_ROWS = 15


def format_profile(profile: Profile) -> str:
    passes = " with the backward pass" * profile.backward
    spots = profile.hot_spots
    header = ("Hot spot", "Calls", "Time", "Of limit", "Model at most", "Largest input")
    lines = [
        f"{profile.model} takes {profile.time_ms:.4g} ms{passes} on {profile.device_name}.",
        "",
        *align([header, *map(_format_hot_spot, spots[:_MAX_ROWS])]),
    ]
    if rest := spots[_MAX_ROWS:]:
        lines.append(f"{len(rest)} more take {sum(spot.share for spot in rest):.1%} of the time.")
    lines += [
        "",
        f"Vendor libraries (*) take {profile.library_share:.0%} of the time. Python, and what is "
        f"in no hot spot, take {profile.other_share:.0%}.",
    ]
    if profile.gpu_busy_share is not None:
        lines.append(f"The GPU is busy for {profile.gpu_busy_share:.0%} of the time.")
    if profile.skipped:
        lines += ["", "Not extracted:"]
        lines += [f"  {s.what} {s.reason} ({s.count}x)" for s in profile.skipped]
    return "\n".join(lines)


def _format_hot_spot(spot: HotSpot) -> tuple[str, ...]:
    shape = str(max(spot.shapes[0], key=math.prod))
    return (
        spot.name + " *" * spot.in_library,
        str(spot.calls),
        f"{spot.share:.1%}",
        f"{spot.limit_ms / spot.time_ms:.0%}",
        f"{spot.max_speedup:.2f}x",
        shape + f" and {len(spot.shapes) - 1} more" * (len(spot.shapes) > 1),
    )


def format_result(report: Report) -> str:
    """Gives the model's times, each kernel's part of the gain, and why others were not kept."""
    if (result := report.result) is None:
        return "No kernel has been through the last gate."
    times = [
        (label, f"{ms:.4g} ms", f"{result.eager_ms / ms:.2f}x") for label, ms in list_times(result)
    ]
    lines = [describe_outcome(report), "", *align(times), *result.notes]
    if result.applied_ms:
        rows = [("Kernel", "Calls", "Alone", "Saves", "From")]
        for name in result.kept:
            gated, work = result.kernels[name], report.progress.work.get(name, Work())
            alone = f"{work.speedup:.2f}x" if work.speedup else "-"
            saved = f"{gated.saved_ms:.3g} ms"
            rows.append((name, str(gated.calls), alone, saved, describe_origin(work)))
        rest = result.eager_ms - result.applied_ms
        rest -= sum(result.kernels[name].saved_ms for name in result.kept)
        lines += ["", *align([*rows, ("(tracing, and noise)", "", "", f"{rest:.3g} ms", "")])]
    names = (spot.name for spot in report.profile.hot_spots)
    if reasons := [f"  {name}: {text}" for name in names if (text := explain_loss(report, name))]:
        lines += ["", "Not kept:", *reasons]
    return "\n".join(lines)


def describe_outcome(report: Report) -> str:
    profile, result = report.profile, report.result
    if result is None:
        return f"{profile.model} has not been through the last gate."
    if result.applied_ms is None:
        return f"No kernel made {profile.model} faster, so `apply` changes nothing."
    count = len(result.kept)
    return (
        f"{profile.model} is {result.eager_ms / result.applied_ms:.2f}x as fast with {count} "
        f"kernel{'s' * (count > 1)} on {profile.device_name}, and its outputs agree."
    )


def list_times(result: Result) -> Iterator[tuple[str, float]]:
    times = {
        "Eager": result.eager_ms,
        "With the kernels": result.applied_ms,
        "torch.compile": result.compile_ms,
        "torch.compile with the kernels": result.applied_compile_ms,
    }
    return ((label, ms) for label, ms in times.items() if ms)


def explain_loss(report: Report, name: str) -> str:
    """Says why a hot spot that was worked on has no kernel in the model, or returns ""."""
    if report.result and name in report.result.kernels:
        return report.result.kernels[name].rejection or ""
    return report.progress.work.get(name, Work()).note


def describe_origin(work: Work | None) -> str:
    return _ORIGINS.get((work and work.origin) or "", "you, or your agent")


def list_modules(paths: Sequence[str]) -> str:
    if not paths:
        return "nothing so far"
    return (paths[0] or "the model") + f" and {len(paths) - 1} more" * (len(paths) > 1)


def align(rows: Sequence[Sequence[str]]) -> list[str]:
    """Aligns the first and last columns, which hold text, left, and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([first.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), last]).rstrip()
        for first, *numbers, last in rows
    ]
