"""What can be told from tensors' names: their order, their repeats, their layer and their role."""

import re
from collections.abc import Collection, Sequence
from heapq import nsmallest
from itertools import pairwise
from operator import sub

#: Longer runs of digits are ids, and `int` refuses the very long.
NUMBER = re.compile(r"([0-9]{1,18})")
_TENSORFLOW_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
_MOST_RUNS = 5

_NUMBERED_BLOCK = re.compile(r".*?(?:^|[./_-])[0-9]+(?=[./])", re.DOTALL)
_OPTIMIZER = re.compile(
    r"""(?:^|[./])(?:
        (?:\w+_)?optim(?:i[sz]er)?s?(?:_\w+|[0-9]+)?[./]  # torch, Lightning, Keras, and TensorFlow's slots
        | opt(?:_state[./]|[./](?:state\.|_))  # optax, or an optimizer saved as `opt`
        | (?:exp_avg(?:_sq)?(?:_[0-9]+)?|momentum_buffer|beta[12]_power|state\.[0-9]+\.step)$
        | (?<=/)(?:adam(?:_[mv1])?|momentum|(?:rmsprop|adagrad|adadelta|ftrl)(?:_1)?)$  # TensorFlow 1
    )""",
    re.VERBOSE | re.IGNORECASE,
)
#: Keras 3 and early Flax store the model's own weights under the optimizer.
_MODEL_IN_OPTIMIZER = re.compile(r"/_trainable_variables/[0-9]+/\.ATTRIBUTES/|^optimizer[./]target[./]")
_BOOKKEEPING = re.compile(
    r"(?:rng|(?:\w+_)?(?:rng|random)_states?|callbacks|(?:lr_)?schedulers?)(?:$|[./])"
    r"|(?:global_step|save_counter|step|epoch)(?:$|/\.ATTRIBUTES/)"
)
#: One of these is in every name that has a role, and they are far quicker to look for.
_OPTIMIZER_HINTS = ("opt", "exp_avg", "momentum", "_power", ".step", "/ada", "/rmsprop", "/ftrl")
_BOOKKEEPING_HINTS = ("rng", "random_", "callbacks", "scheduler", "step", "save_counter", "epoch")

WEIGHTS, OPTIMIZER_STATE, TRAINING_STATE = "weights", "optimizer state", "training state"


def roles(names: Collection[str]) -> dict[str, str]:
    """The role of each tensor that is not one of the model's weights, going by the frameworks' conventions."""
    everything = "\n".join(names).lower()
    found: dict[str, str] = {}
    if any(hint in everything for hint in _BOOKKEEPING_HINTS):
        found |= dict.fromkeys(filter(_BOOKKEEPING.match, names), TRAINING_STATE)
    if any(hint in everything for hint in _OPTIMIZER_HINTS):
        state = filter(_OPTIMIZER.search, names)
        found |= {name: OPTIMIZER_STATE for name in state if not _MODEL_IN_OPTIMIZER.search(name)}
    return found


def natural_key(name: str) -> list[str | int]:
    """Sorts `layer2` before `layer10`."""
    parts: list[str | int] = list(NUMBER.split(name))
    parts[1::2] = map(int, parts[1::2])
    return parts


def natural_order(names: Sequence[str], first: int) -> list[int]:
    """The positions of `names`, of which the `first` are in natural order. The others are spared the sort."""
    parts = (NUMBER.split(name, 1) for name in names)
    leads = [(part[0], int(part[1]) if len(part) > 1 else -1) for part in parts]
    last = max(nsmallest(first, leads), default=("", -1))
    front = sorted((at for at, lead in enumerate(leads) if lead <= last), key=lambda at: natural_key(names[at]))
    return front + [at for at, lead in enumerate(leads) if lead > last]


def plain(name: str) -> str:
    """Without the ending that TensorFlow gives to every variable."""
    return name.removesuffix(_TENSORFLOW_SUFFIX)


def layer_of(name: str) -> str:
    """The first numbered block in a name, such as `encoder.layer.3`, or else the tensor's parent."""
    name = plain(name)
    if block := _NUMBERED_BLOCK.match(name):
        return block[0]
    return name.rpartition("/" if "/" in name else ".")[0] or name


def number_ranges(numbers: Sequence[str]) -> str:
    """Ascending numbers as a shell would take them: `{0..23}`, `{0,2,5..9}`. Too many runs lose their middle."""
    values = list(map(int, numbers))
    starts = [
        0,
        *(at for at, step in enumerate(map(sub, values[1:], values, strict=False), 1) if step != 1),
        len(values),
    ]
    runs = [numbers[start] + f"..{numbers[stop - 1]}" * (stop - start > 1) for start, stop in pairwise(starts)]
    if len(runs) > _MOST_RUNS:
        runs[3:-1] = ["…"]
    return "{" + ",".join(runs) + "}"
