import numpy as np
import pyarrow as pa
import pytest
import torch

from recmodels.errors import TrainingError
from recmodels.pipeline.executor import DIRECT_EXECUTOR, StageCall


@pytest.mark.parametrize("allocate", [bytearray, np.empty, torch.empty, pa.allocate_buffer])
def test_failed_allocation_raises_training_error(allocate):
    call = StageCall("fit", allocate, (2**58,))  # larger than any address space
    with pytest.raises(TrainingError, match=r"^fit ran out of memory \(the memory limit is .* GB\): raise"):
        DIRECT_EXECUTOR.execute_call(call)
