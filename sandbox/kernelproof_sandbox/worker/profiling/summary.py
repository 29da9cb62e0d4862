"""Formats a profile for the text summary of a trial."""

from kernelproof_sandbox.protocol import Profile, ProfiledLaunch
from kernelproof_sandbox.worker.profiling.advice import sum_times

_TIMES_SHOWN = 4  # of one kernel's launches
_KERNELS_SHOWN = 4


def format_profile(profile: Profile) -> list[str]:
    """Returns lines for the slowest kernels, followed by the bottleneck and the advice."""
    totals = sum_times(profile.launches)
    head = f"{profile.launch_count} launch{'' if profile.launch_count == 1 else 'es'}"
    if profile.pytorch_share is not None:
        head += f"; PyTorch operators and libraries take {profile.pytorch_share:.0%} of their time"
    rows = [f"{head}."]
    for name, time_ms in list(totals.items())[:_KERNELS_SHOWN]:
        launches = [launch for launch in profile.launches if launch.name == name]
        times = f" x{len(launches)}" if len(launches) > 1 else ""
        facts = [f"{time_ms:.3g} ms"] if time_ms else []
        if time_ms and 1 < len(launches) <= _TIMES_SHOWN:
            facts[0] += f" ({' + '.join(f'{each.time_ms or 0:.3g}' for each in launches)})"
        rows.append(f"- {name[:60]}{times}: {', '.join(facts + _describe_launch(launches[0]))}")
    if profile.bottleneck:
        rows.append(f"The limit is {profile.bottleneck}.")
    return rows + [f"{number}. {change}" for number, change in enumerate(profile.advice, 1)]


def _describe_launch(launch: ProfiledLaunch) -> list[str]:
    facts = []
    if used := launch.resources:
        facts.append(f"grid {tuple(used.grid)}, block {tuple(used.block)}")
        facts += [f"{used.registers} registers"] if used.registers else []
        facts += [f"{used.local_bytes} B local"] if used.local_bytes else []
        facts += [f"{used.shared_bytes} B shared"] if used.shared_bytes else []
        facts += [f"occupancy up to {used.occupancy:.0%}"] if used.occupancy else []
    return facts
