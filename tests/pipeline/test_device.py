"""Device selection, with a mock of a CUDA driver."""

import ctypes

import pytest
import torch
from torch.overrides import TorchFunctionMode

from recmodels.errors import InputError
from recmodels.pipeline.device import select_device
from recmodels.settings import Settings


class MockGpu(TorchFunctionMode):
    """Runs CUDA operations on the CPU, and fails the one named `failing_operation`."""

    def __init__(self, failing_operation=None):
        super().__init__()
        self.failing_operation = failing_operation

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ == self.failing_operation:
            raise RuntimeError("CUDA error: no kernel image is available\nFor debugging, consider ...")
        return function(*args, **{name: value for name, value in (kwargs or {}).items() if name != "device"})


@pytest.fixture(autouse=True)
def cuda_driver(monkeypatch):
    load_library = ctypes.CDLL
    monkeypatch.setattr(
        ctypes, "CDLL", lambda name, **options: name == "libcuda.so.1" or load_library(name, **options)
    )
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_select_device_returns_cuda_for_working_gpu(device):
    with MockGpu():
        assert select_device(Settings(device=device)) == "cuda"


@pytest.mark.parametrize("failing_operation", ["ones", "item"])
def test_select_device_rejects_gpu_without_kernels(failing_operation, caplog):
    with MockGpu(failing_operation):
        assert select_device(Settings(device="auto")) == "cpu"
        with pytest.raises(InputError, match=r"no kernel image is available\); set device=cpu$"):
            select_device(Settings(device="cuda"))
    assert "device=auto selects the CPU" in caplog.text
