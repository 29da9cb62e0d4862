import pytest

from kernelproof_sandbox.worker.gpu.work_queues import choose_environment


@pytest.mark.parametrize(
    ("source", "is_limited"),
    [
        ("add<<<1, 32, 0, at::cuda::getCurrentCUDAStream()>>>(x);", True),
        ("cudaStream_t stream;  // for graph_attention", True),
        ("side = torch.cuda.Stream()", False),
        ("cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);", False),
        ("auto side = c10::cuda::getStreamFromPool();", False),
        ("with torch.cuda.graph(self.graph):", False),
        ("self.lstm = nn.LSTM(8, 8)", False),
    ],
)
def test_only_code_with_one_stream_is_limited_to_one_queue(source, is_limited):
    assert bool(choose_environment(["return x + 1", source])) == is_limited
