"""Implements `kernelproof.analyze`."""

import os
import re
import textwrap
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import nn

from kernelproof.whole_model import reports
from kernelproof.whole_model.analysis import problem_source
from kernelproof.whole_model.analysis.merging import Group, merge_sites
from kernelproof.whole_model.analysis.recording import Recorder
from kernelproof.whole_model.graphs.naming import make_unique
from kernelproof.whole_model.graphs.tracing import check_not_traced, unwrap
from kernelproof.whole_model.records import (
    HotSpot,
    Operators,
    Problems,
    Profile,
    Skipped,
    write_analysis,
)
from kernelproof.whole_model.structure import describe_structure
from kernelproof.whole_model.timing import time_workload_ms
from kernelproof.whole_model.workload import Call, Workload, check_ranges, make_probe, read_sizes

_TIMED_RUNS = 8
_MAX_NAME_LENGTH = 40
# Where a word starts in a class's name. It must not split SiLU, RMS or Conv1D.
_WORD_START = r"(?<=[a-z]{2})(?=[A-Z])|(?<=\d)(?=[A-Z]\w)|(?<=[A-Za-z]{2})(?=[A-Z][a-z]{2})"


class Analysis:
    """A model's hot spots. Print it for a table, or `save` it for a problem of each."""

    def __init__(self, profile: Profile, groups: dict[str, Group]) -> None:
        self.profile = profile
        self.hot_spots = profile.hot_spots
        self.skipped = profile.skipped
        self._groups = groups

    def __repr__(self) -> str:
        return reports.format_profile(self.profile)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Writes `analysis.json`, and a folder with a `reference.py` for each hot spot."""
        path = Path(folder).expanduser()
        write_analysis(path, self.profile, self.write_problems())
        return path

    def write_problems(self) -> Problems:
        problems = {}
        for name, group in self._groups.items():
            tensors = problem_source.list_real_tensors(group)
            problems[name] = problem_source.write_problem(group), save(tensors) if tensors else b""
        return problems


def analyze(
    model: nn.Module,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    more_calls: Iterable[tuple[Any, Mapping[str, Any] | None]] = (),
    size_ranges: Mapping[str, tuple[int, int]] | None = None,
    method: str = "forward",
    backward: bool = False,
) -> Analysis:
    """Runs the model in this process, and ranks its parts by what a kernel could gain.

    `more_calls` holds further pairs of `args` and `kwargs`. `size_ranges` says how far the first
    tensor's dimensions may vary, as in `{"batch": (1, 64), "tokens": (1, 8192)}`. `method` names
    what to call, such as "generate".
    """
    calls = [Call.of(args, kwargs), *(Call.of(*call) for call in more_calls)]
    return analyze_workload(make_workload(model, calls, size_ranges, method, backward))


def make_workload(
    model: nn.Module,
    calls: list[Call],
    size_ranges: Mapping[str, tuple[int, int]] | None,
    method: str,
    backward: bool,
) -> Workload:
    model = unwrap(model)
    ranges = check_ranges(size_ranges or {}, read_sizes(model, calls[0]))
    probes = [make_probe(model, call, ranges) for call in calls if ranges]
    return Workload(model, calls, method, backward, ranges, probes)


def analyze_workload(workload: Workload) -> Analysis:
    check_not_traced(workload.model)
    if (device := workload.device).type not in ("cpu", "cuda"):
        raise ValueError(f"The model must be on a CPU or an NVIDIA GPU, not on {device}.")
    recorder = Recorder(workload)
    with workload.keeping_state():
        total_ms = min(time_workload_ms(workload) for _ in range(_TIMED_RUNS))
        recorder.record()
        busy_ms = _measure_gpu_busy_ms(workload)  # last, since the profiler slows later launches
    groups = []
    for group in merge_sites(list(recorder.sites.values()), workload.size_ranges):
        try:
            groups.append(problem_source.check_problem(group))
        except ValueError as reason:
            recorder.skipped[group.sites[0].name, str(reason)] += len(group.sites)
    if not recorder.sites:
        recorder.skipped["The model", "ran no operator that could be traced in `forward`"] += 1
    groups.sort(key=lambda group: _sum_limits(group) - _sum_times(group))
    named = dict(zip(make_unique(map(_name_folder, groups)), groups, strict=True))
    # Parts are timed one by one. In the model, the host's work and the GPU's overlap.
    whole_ms = max(total_ms, sum(map(_sum_times, groups)))
    profile = Profile(
        model=type(workload.model).__name__,
        device="cuda" if device.type == "cuda" else "cpu",
        device_name=torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU",
        method=workload.method,
        backward=workload.backward,
        time_ms=total_ms,
        gpu_busy_share=min(busy_ms / total_ms, 1) if busy_ms else None,
        hot_spots=[_summarize(name, group, whole_ms) for name, group in named.items()],
        skipped=[Skipped(what=w, reason=r, count=n) for (w, r), n in recorder.skipped.items()],
        untraced=recorder.untraced,
        structure=describe_structure(workload.model),
    )
    return Analysis(profile, named)


def _measure_gpu_busy_ms(workload: Workload) -> float:
    """Returns 0 on a CPU, and where the profiler sees nothing."""
    if workload.device.type != "cuda":
        return 0.0
    activities = [torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities, acc_events=True) as profiler:
        time_workload_ms(workload)
    return float(sum(each.device_time_total for each in profiler.key_averages())) / 1000


def _sum_times(group: Group) -> float:
    return sum(seen.calls * seen.time_ms for seen in group.observations)


def _sum_limits(group: Group) -> float:
    return sum(seen.calls * seen.limit_ms for seen in group.observations)


def _name_folder(group: Group) -> str:
    title = re.sub(_WORD_START, "_", group.sites[0].name)
    words = re.findall(r"[a-z][a-z0-9]*", title.lower())
    name = textwrap.shorten(" ".join(words), _MAX_NAME_LENGTH, placeholder="")
    return name.replace(" ", "_") or "hot_spot"


def _summarize(name: str, group: Group, whole_ms: float) -> HotSpot:
    site, spent, limit = group.sites[0], _sum_times(group), _sum_limits(group)
    timed = sorted((o for o in group.observations if o.calls), key=lambda o: -o.calls * o.time_ms)
    shapes = dict.fromkeys(seen.shapes for seen in timed)
    return HotSpot(
        name=name,
        title=site.name,
        modules=[*dict.fromkeys(site.module for site in group.sites)],
        roots=[*dict.fromkeys(site.root for site in group.sites)],
        calls=sum(seen.calls for seen in timed),
        shapes=[[*map(list, each)] for each in shapes],
        size_ranges=group.size_ranges,
        in_library=site.in_library,
        needs_gradients=any(site.needs_gradients for site in group.sites),
        time_ms=spent,
        limit_ms=limit,
        share=spent / whole_ms,
        max_speedup=whole_ms / (whole_ms - spent + limit),
        operators=Operators(
            steps=list(site.pattern.steps),
            outputs=list(site.pattern.outputs),
            dims=group.dims,
            dtypes=[*map(str, site.dtypes)],
        ),
    )
