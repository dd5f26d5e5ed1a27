"""How the built-in formats are told apart. Kept away from their readers, so that only the one at hand is imported."""

import re
import struct
from codecs import BOM_UTF8

from checkpoint_hub.formats.backend import Context

TABLE_MAGIC = bytes.fromhex("57fb808b247547db")
HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
#: torch's first pickle is this number, as bytes or, in protocols 0 and 1, as text.
_TORCH_STREAM = re.compile(
    rb"\x80[\x02-\x05](\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19|L119547037146038801333356L", re.DOTALL
)
#: A binary pickle states its protocol. An older one starts with a dict, a list or a class.
_PICKLE = re.compile(
    rb"\x80[\x02-\x05][\x95}\]\(c\x8cXU)K]|\}q[\x00\x01]|\]q[\x00\x01]|\([dl]p[01]\n|c[a-z_][\w.]*\n\w+\n[pq]"
)
#: ONNX's ir_version, then the tag of another of its fields.
_ONNX = re.compile(rb"\x08[\x03-\x20][\x12\x1a\x22\x28\x32\x3a\x42]")
#: A msgpack map whose first key is text.
_MSGPACK_MAP = re.compile(rb"([\x81-\x8f]|\xde..|\xdf....)([\xa1-\xbf]|\xd9.)[ -~\xc2-\xf4]", re.DOTALL)
_BUNDLE_HEADER = re.compile(rb"\0\0[\x02-\x10]\x08.{1,5}\x1a\x02\x08\x01", re.DOTALL)
#: What people add to an npz, and what is never a checkpoint of its own.
_NOTES = re.compile(r"(?<!\.index)\.(json|txt|md|ya?ml)$")
#: Adept's block size, name length.
ADEPT_BLOCK = struct.Struct("<QQ")


def _zip_has(file: Context, name: str) -> bool:
    """Whether the file is a zip with `name` in its top folder."""
    return file.head.startswith(b"PK\3\4") and zip_prefix(file) + name in file.zip.members


def zip_prefix(file: Context) -> str:
    """The folder that torch keeps its records in. A repacking tool may have dropped it, or put macOS's own first."""
    first = next((name for name in file.zip.members if not name.startswith("__MACOSX/")), "")
    return "" if "data.pkl" in file.zip.members else first.partition("/")[0] + "/"


def text_start(file: Context) -> bytes:
    """The head, without the byte order mark and white space that may come before text."""
    return file.head.removeprefix(BOM_UTF8).lstrip()


def pytorch1(file: Context) -> bool:
    return file.head.startswith(b"PYTORCH1")


def megengine_graph(file: Context) -> bool:
    return file.head.startswith((b"MGBS", b"MGBC", b"mgbtest0")) or file.head[8:12] == b"mgv2"


def safetensors(file: Context) -> bool:
    return file.head[4:8] == bytes(4) and b"".join(file.head[8:256].split()).startswith((b'{"', b"{}"))


def torchscript(file: Context) -> bool:
    return (_zip_has(file, "constants.pkl") and _torch_zip(file)) or (
        _zip_has(file, "model.json") and _zip_has(file, "version")
    )


def torch_stream(file: Context) -> bool:
    return bool(_TORCH_STREAM.match(file.head))


def torch_tar(file: Context) -> bool:
    return file.head[257:262] == b"ustar" and bool(
        re.search(rb"(?<![^\0\n])(sys_info|storages)\0{90}", file.head[:2048])
    )


def torch_distributed(file: Context) -> bool:
    return file.head.startswith(b"\x80") and b"torch.distributed.checkpoint.metadata" in file.head[:128]


def _torch_zip(file: Context) -> bool:
    # Anyone's archive can hold a data.pkl.
    if not _zip_has(file, "data.pkl"):
        return False
    versioned, prefix = _zip_has(file, "version") or _zip_has(file, ".data/version"), zip_prefix(file)
    return versioned or all(name.startswith((prefix + "data", prefix + "byteorder")) for name in file.zip.members)


def torch(file: Context) -> bool:
    return _torch_zip(file) or torch_stream(file) or torch_tar(file) or torch_distributed(file)


def gguf(file: Context) -> bool:
    return file.head.startswith(b"GGUF")


def npz(file: Context) -> bool:
    if file.head.startswith(b"PK\5\6") and file.size == 22:
        return True
    if not file.head.startswith(b"PK\3\4"):
        return False
    others = [name for name in file.zip.members if not name.endswith(".npy")]
    return len(others) < len(file.zip.members) and all(map(_NOTES.search, others))


def npy(file: Context) -> bool:
    return file.head.startswith(b"\x93NUMPY")


def keras(file: Context) -> bool:
    if file.head.startswith(b"PK\3\4"):
        return {"model.weights.h5", "config.json"} <= file.zip.members.keys()
    return any(file.head.startswith(HDF5_MAGIC, offset) for offset in (0, 512, 1024, 2048))


def shard_index(file: Context) -> bool:
    return text_start(file).startswith(b"{") and b'"weight_map"' in file.head


def _table(file: Context) -> bool:
    # A table's first entry has an empty key; with Snappy, a length and a tag come before it.
    return b"\0\0" in file.head[:16] and file.tail.endswith(TABLE_MAGIC)


def _first_table_value(file: Context) -> bytes:
    from checkpoint_hub.formats.tensorflow.table import Table

    return Table(file).first_value()


def tf_v1(file: Context) -> bool:
    return _table(file) and _first_table_value(file).startswith(b"\x0a")


def tf_bundle(file: Context) -> bool:
    # The header's first bytes still tell an index whose end is cut off.
    return _table(file) or bool(_BUNDLE_HEADER.match(file.head))


def pickle(file: Context) -> bool:
    return bool(_PICKLE.match(file.head))


def onnx(file: Context) -> bool:
    return bool(_ONNX.match(file.head))


def flax(file: Context) -> bool:
    return bool(_MSGPACK_MAP.match(file.head))


def adept(file: Context) -> bool:
    if len(file.head) <= ADEPT_BLOCK.size:
        return False
    size, name_length = ADEPT_BLOCK.unpack_from(file.head)
    if name_length > 4096 or not ADEPT_BLOCK.size + name_length < size < 1 << 40:
        return False
    from checkpoint_hub.formats.adept.reader import layout_of

    return layout_of(file) is not None
