import os

import pytest

from kernelproof_sandbox.harness.transfer.exchange import Exchange


@pytest.mark.parametrize("factor", [0, 2])
def test_an_exchange_keeps_its_size_even_with_condas_python(monkeypatch, factor):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    exchange, descriptor = Exchange.create(100, on_device=False)
    with os.fdopen(descriptor, "wb") as file, pytest.raises(PermissionError):
        file.truncate(factor * exchange.size)
