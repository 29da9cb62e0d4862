"""Chooses how many hardware work queues a trial's processes open on the GPU.

CUDA opens eight by default, which is over half of the time that it takes to start. One is enough
for code that uses one stream. With fewer queues than streams, work may lose some of its overlap.
"""

import re
from collections.abc import Iterable

# cuDNN spreads a recurrent layer over several streams, and a graph's branches may get their own.
_SEVERAL_STREAMS = re.compile(
    r"\bStream\b|StreamCreate|StreamFromPool|StreamPerThread|per-thread|[Gg]raph(?:\(|ed|Launch)"
    r"|(?i:lstm|gru|rnn)"
)


def choose_environment(sources: Iterable[str]) -> dict[str, str]:
    """Returns the variables for all processes of a trial, so that both models are timed alike."""
    if any(map(_SEVERAL_STREAMS.search, sources)):
        return {}
    return {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}
