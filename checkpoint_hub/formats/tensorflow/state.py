"""The `checkpoint` state file, which says which of a folder's checkpoints is the current one."""

from google.protobuf import text_format

from checkpoint_hub.formats._messages.tensorflow_pb2 import CheckpointState
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.model.errors import parsing
from checkpoint_hub.storage.folder import inside


def parse_state(data: bytes) -> CheckpointState:
    return text_format.Parse(data.decode("utf-8-sig"), CheckpointState(), allow_unknown_field=True)


def current_prefixes(file: Context) -> list[str]:
    """Where to look, in order. A path from the machine that trained the model is taken by its last part."""
    with parsing(file.name, "this state file"):
        path = parse_state(file.read(0, file.size)).model_checkpoint_path.decode()
    candidates = inside(path), inside(path.replace("\\", "/").rpartition("/")[2])
    found = list(dict.fromkeys(prefix for prefix in candidates if prefix and prefix != "."))
    if not found:
        raise file.corrupt("it names no checkpoint")
    return found
