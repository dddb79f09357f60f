import numpy as np

from recmodels.lake.arrays import CheckpointFile


def test_checkpoint_load_returns_none_on_corrupt_file(tmp_path):
    checkpoint, weights = CheckpointFile(tmp_path / "fit"), np.arange(6.0).reshape(2, 3).T
    checkpoint.save({"weights": weights})
    np.testing.assert_array_equal(checkpoint.load()["weights"], weights)
    content = checkpoint.path.read_bytes()
    for corrupt_content in (content[:-9], content.replace(np.float64(5).tobytes(), np.float64(7).tobytes())):
        checkpoint.path.write_bytes(corrupt_content)
        assert checkpoint.load() is None
