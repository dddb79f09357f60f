import pytest
import torch

from recmodels.errors import TrainingError
from recmodels.numerics.memory import translate_gpu_memory_errors


def test_gpu_out_of_memory_raises_training_error_with_remedy():
    with (
        pytest.raises(TrainingError, match=r"ease does not fit in the GPU.*device=cpu"),
        translate_gpu_memory_errors("ease"),
    ):
        raise torch.OutOfMemoryError
