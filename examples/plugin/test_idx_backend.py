import numpy as np
import pytest
from idx_backend import backend

from checkpoint_hub.plugin import register
from checkpoint_hub.testing import BackendContract, Sample


class TestIdx(BackendContract):
    @pytest.fixture
    def sample(self, tmp_path_factory):
        register(backend)  # Not needed once the plugin is installed.
        path = tmp_path_factory.mktemp("idx") / "images"
        path.write_bytes(bytes.fromhex("00000b02 00000002 00000003 0001 0002 0003 0100 fffe 7fff"))
        return Sample(path, "idx", {"tensor": np.array([[1, 2, 3], [256, -2, 32767]], np.int16)})
