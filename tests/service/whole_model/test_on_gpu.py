"""The whole job on a GPU, and what may be put on top of its kernels."""

import pytest
import torch

import kernelproof
from tests.service.whole_model.models import MODEL_FILE, draw_ids, load

pytestmark = [pytest.mark.gpu, pytest.mark.slow]

# Wide enough that the GPU's time counts, and not the host's.
WIDE = (
    MODEL_FILE.replace("WIDTH = 32", "WIDTH = 256")
    .replace("(1, 8)", "(1, 512)")
    .replace("batch=2, tokens=20", "batch=512, tokens=256")
)


def test_the_kernels_run_alone_in_a_cuda_graph_and_under_compile(cli, tmp_path):
    (tmp_path / "model.py").write_text(WIDE)
    flags = ("--max-variants", 0, "--no-compare-compile")
    done = cli("optimize", "model.py", "--whole-model", "-o", "kernels", *flags)
    assert done.exit_code == 0, done.output
    assert "The GPU is busy for" in done.stderr and "by GPU time and" in done.stderr
    model = load(WIDE)["Model"]().eval().cuda()
    ids, later_ids = (draw_ids(3, 77).cuda() for _ in range(2))

    def check(call, expected):
        before = sum(kernel.calls for kernel in applied.kernels.values())
        torch.testing.assert_close(result := call(), expected, rtol=1e-4, atol=1e-4)
        assert sum(kernel.calls for kernel in applied.kernels.values()) > before
        return result

    def capture():
        with torch.cuda.graph(graph):
            result = model(ids)
        graph.replay()
        return result

    with torch.no_grad():
        expected, later, graph = model(ids), model(later_ids), torch.cuda.CUDAGraph()
        with kernelproof.apply(model, tmp_path / "kernels") as applied:
            check(lambda: model(ids), expected)
            check(lambda: torch.compile(model, backend=applied.backend)(ids), expected)
            replayed = check(capture, expected)
            ids.copy_(later_ids)
            graph.replay()
            torch.testing.assert_close(replayed, later, rtol=1e-4, atol=1e-4)
            on_cpu = model.cpu()(ids.cpu())
            torch.testing.assert_close(on_cpu, later.cpu(), rtol=1e-3, atol=1e-3)
