"""Device selection. torch is imported only if a CUDA driver is installed."""

import ctypes

from recmodels.errors import InputError
from recmodels.pipeline.run import logger
from recmodels.settings import Settings

NO_GPU_MESSAGE = "torch finds no CUDA GPU"


def select_device(settings: Settings) -> str:
    """Resolve `settings.device` to "cpu" or "cuda". With a cluster, the local GPU is not probed."""
    if settings.device == "cpu" or settings.cluster:
        return "cuda" if settings.device == "cuda" else "cpu"
    error = _probe_cuda() if _has_cuda() else NO_GPU_MESSAGE
    if error is None:
        return "cuda"
    if settings.device == "cuda":
        raise InputError(f"device=cuda: {error}; set device=cpu")
    if error != NO_GPU_MESSAGE:
        logger.warning("device=auto selects the CPU: %s", error)
    return "cpu"


def _has_cuda() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    import torch

    return torch.cuda.is_available()


def _probe_cuda() -> str | None:
    """Return the error of a small GPU operation, or None. `is_available` is true even without kernels."""
    import torch

    try:
        matrix = torch.ones(2, 2, device="cuda")
        (matrix @ matrix).sum().item()  # item() synchronizes, which raises asynchronous errors
    except Exception as error:  # CUDA initialization raises several unrelated types
        reason = str(error).strip().partition("\n")[0]
        return f"torch {torch.__version__} cannot run on this GPU ({reason})"
    return None
