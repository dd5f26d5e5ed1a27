"""Small files that ask for a great deal. Each must end quickly, in little memory, in a result or a typed error."""

import io
import os
import pickle
import re
import struct
import sys
import zipfile

import numpy as np
import pytest

import checkpoint_hub as ch
from checkpoint_hub.formats._common.wire import encode_varint
from checkpoint_hub.formats.signatures import TABLE_MAGIC
from checkpoint_hub.formats.tensorflow.table import masked
from checkpoint_hub.storage.checksums import updater
from tests.support.capped import run_capped
from tests.support.corpus import path_of
from tests.support.files import safetensors_header, torch_zip, written, zip_bytes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps memory through /proc")

ONE = {"s": np.ones(1, np.float32)}
_OUTCOME = """
try:
    print("loaded", *ch.load(sys.argv[1]))
except ch.CheckpointError as error:
    print(type(error).__name__, error)
"""


def _doubled(times):
    return b")" + b"2\x86" * times


def _snappy_table(declared):
    block = encode_varint(declared) + b"\0\0\1"
    handle = b"\0" + encode_varint(len(block) - 1)
    return block + struct.pack("<I", masked(updater("crc32c")(block, 0))) + (handle * 2).ljust(40, b"\0") + TABLE_MAGIC


def _sparse(side):
    data = zipfile.ZipFile(path_of("torch/zip-sparse"))
    members = {name: data.read(name) for name in data.namelist()}
    name = next(name for name in members if name.endswith("data.pkl"))
    assert b"K\x03K\x05\x86" in members[name]
    return zip_bytes(
        members | {name: members[name].replace(b"K\x03K\x05\x86", (b"J" + struct.pack("<i", side)) * 2 + b"\x86", 1)}
    )


def _deflated(size):
    data = bytearray(torch_zip(ONE, {"w": ("s", 0, (size // 4,), (1,))}, zipfile.ZIP_DEFLATED))
    struct.pack_into("<I", data, data.rindex(b"PK\1\2") + 24, size)
    return bytes(data)


def _tied(count):
    array = np.zeros(1 << 18, np.float32)
    return pickle.dumps([array] * count)


HOSTILE = {
    "stride 0": (lambda: torch_zip(ONE, {"w": ("s", 0, (1 << 20, 1 << 20), (0, 0))}), "LimitError.*max_expanded_bytes"),
    "sparse": (lambda: _sparse(1 << 20), "LimitError.*max_expanded_bytes"),
    "deflate": (lambda: _deflated(4_000_000_000), "LimitError.*max_expanded_bytes"),
    "ties": (lambda: _tied(10_000), "LimitError.*max_expanded_bytes"),
    "snappy": (lambda: _snappy_table(4_000_000_000), "CorruptCheckpointError"),
    "more than memory": (
        lambda: torch_zip(ONE, {"w": ("s", 0, (1 << 14, 1 << 14), (0, 0))}),
        "LimitError.*not enough memory",
    ),
    "view past its storage": (lambda: torch_zip(ONE, {"w": ("s", 0, (1 << 40,), (1,))}), "Corrupt.*'w' reaches past"),
    "negative offset": (lambda: torch_zip(ONE, {"w": ("s", -1, (1,), (1,))}), "Corrupt.*'w' reaches past"),
    "rank": (lambda: torch_zip(ONE, {"w": ("s", 0, (1,) * 40, (1,) * 40)}), "LimitError.*max_rank"),
    "name": (lambda: torch_zip(ONE, {"w" * 10_000: ("s", 0, (), ())}), "LimitError.*max_name_length"),
    "nesting": (lambda: b"\x80\x02" + b"]" * 300_000 + b"a" * 299_999 + b".", "LimitError.*max_depth"),
    "nested msgpack": (lambda: b"\x81\xa1k" * 100_000 + b"\0", "LimitError.*max_depth"),
    "tensor count": (lambda: b"GGUF" + struct.pack("<IQQ", 3, 1 << 40, 0), "LimitError.*max_tensors"),
    "doubled value": (lambda: b"\x80\x02" + _doubled(60) + b".", "LimitError.*max_expansion"),
    "doubled key": (lambda: b"\x80\x02}" + _doubled(60) + b"K\x01s.", "loaded"),
    "deep key": (lambda: b"\x80\x02})" + b"\x85" * 300_000 + b"K\x01s.", "loaded"),
    "doubled shape": (lambda: torch_zip(ONE, {"w": ("s", 0, (), ())}).replace(b"))", b")\x85"), "Checksum|Corrupt"),
    "far memo": (lambda: b"\x80\x02}r\0\0\0\x7f.", "loaded"),
    "long bytes": (lambda: b"\x80\x04}\x8e" + struct.pack("<Q", 1 << 60) + b".", "Corrupt.*cut short"),
    "long bytearray": (lambda: b"\x80\x05}\x96" + struct.pack("<Q", 1 << 30) + b".", "Corrupt.*cut short"),
    "bytearray of a number": (lambda: b"\x80\x02cbuiltins\nbytearray\nJ\0\0\0\x7f\x85R.", "loaded"),
    "state for a class": (lambda: b"\x80\x02ccollections\nOrderedDict\n}b.", "Corrupt.*did not make"),
    "repeated key": (lambda: b"\x80\x02}(K\x01K\x02K\x01K\x03u.", "Corrupt.*same key twice"),
}


@pytest.mark.parametrize("kind", HOSTILE)
def test_ends_well(tmp_path, kind):
    make, outcome = HOSTILE[kind]
    assert re.match(outcome, run_capped(_OUTCOME, written(tmp_path / "model", make()), seconds=15))


def test_an_index_past_its_limit_is_not_read(tmp_path):
    path = written(tmp_path / "model", struct.pack("<Q", 3 << 30) + b'{"')
    os.truncate(path, 4 << 30)
    assert "max_index_bytes" in run_capped(_OUTCOME, path)


def test_limits_can_be_changed():
    file = io.BytesIO(torch_zip(ONE, {"a": ("s", 0, (1,) * 40, (1,) * 40), "b": ("s", 0, (), ())}))
    assert list(ch.open(file, limits=ch.Limits(max_rank=40))) == ["a", "b"]
    with pytest.raises(ch.LimitError, match="max_tensors=1"):
        ch.open(file, limits=ch.Limits(max_rank=40, max_tensors=1))


def test_no_code_from_a_pickle_runs(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    assert list(ch.load(io.BytesIO(pickle.dumps({"trap": Trap(), "w": np.ones(2)})))) == ["w"]
    assert not (tmp_path / "ran").exists()


def test_state_cannot_hide_a_dicts_entries():
    hiding = b"\x80\x02ccollections\nOrderedDict\n)RX\1\0\0\0wK\x07s}X\5\0\0\0itemsNsb."
    assert ch.open(io.BytesIO(hiding)).metadata["w"] == 7


def test_a_terabyte_in_half_a_million_tensors_is_listed(tmp_path):
    count, size = 500_000, 1 << 21
    entries = {
        f"expert.{at}.weight": {"dtype": "U8", "shape": [size], "data_offsets": [at * size, (at + 1) * size]}
        for at in range(count)
    }
    path = written(tmp_path / "model", safetensors_header(entries))
    os.truncate(path, path.stat().st_size + count * size)
    assert run_capped("c = ch.open(sys.argv[1]); print(len(c), c.nbytes)", path).split() == [
        str(count),
        str(count * size),
    ]
