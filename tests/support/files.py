"""Inputs that the corpus is too small for, laid out here from the formats' descriptions."""

import io
import json
import pickle
import struct
import zipfile

import numpy as np

_SAFETENSORS_DTYPES = {"float32": "F32", "uint8": "U8", "int64": "I64"}


def random_tensors(seed=0, count=4, shape=(600, 1000)):
    random = np.random.default_rng(seed)
    return {f"layer{at}.weight": random.standard_normal(shape, np.float32) for at in range(count)}


def safetensors_header(entries):
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    return struct.pack("<Q", len(header)) + header


def safetensors_bytes(tensors):
    entries, at = {}, 0
    for name, array in tensors.items():
        entries[name] = {
            "dtype": _SAFETENSORS_DTYPES[array.dtype.name],
            "shape": array.shape,
            "data_offsets": [at, at + array.nbytes],
        }
        at += array.nbytes
    return safetensors_header(entries) + b"".join(array.tobytes() for array in tensors.values())


def zip_bytes(members, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def _opcodes(value):
    return pickle.dumps(value, 2)[2:-1]


def torch_zip(storages, views, compression=zipfile.ZIP_STORED):
    """`storages` maps keys to float32 arrays, and `views` maps names to (key, offset, shape, strides)."""
    body = b"\x80\x02}("
    for name, (key, *layout) in views.items():
        storage = (
            b"("
            + _opcodes("storage")
            + b"ctorch\nFloatStorage\n"
            + b"".join(map(_opcodes, (key, "cpu", storages[key].size)))
            + b"tQ"
        )
        body += (
            _opcodes(name)
            + b"ctorch._utils\n_rebuild_tensor_v2\n("
            + storage
            + b"".join(map(_opcodes, layout))
            + b"\x89NtR"
        )
    members = {"model/data.pkl": body + b"u."} | {
        f"model/data/{key}": array.tobytes() for key, array in storages.items()
    }
    return zip_bytes(members, compression)


def torch_bytes(tensors, compression=zipfile.ZIP_STORED):
    views = {
        name: (name, 0, array.shape, tuple(stride // 4 for stride in array.strides)) for name, array in tensors.items()
    }
    return torch_zip(tensors, views, compression)


def written(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def assert_equal(got, wanted):
    assert list(got) == list(wanted)
    for name, array in wanted.items():
        np.testing.assert_array_equal(got[name], array, strict=True)
