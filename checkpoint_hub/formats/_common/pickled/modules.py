"""What a pickled torch module holds, and which of it `state_dict()` would give."""

from typing import Any, NamedTuple

from checkpoint_hub.formats._common.pickled.machine import Call
from checkpoint_hub.formats._common.pickled.values import as_dict, attributes, unwrapped

_GROUPS = ("_parameters", "_buffers", "_modules")
_HOOKED = ("_backward_", "_forward_", "_state_dict_", "_load_state_dict_", "_is_full_backward_")
#: The state of a quantised convolution.
_CONVOLUTION = (
    "in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "transposed", "output_padding",
    "groups", "padding_mode", "weight", "bias", "scale", "zero_point", "training",
)  # fmt: skip


class Module(NamedTuple):
    #: In the order of `state_dict()`.
    listed: list[tuple[Any, Any]]
    others: dict[str, Any]


def _is_bookkeeping(name: str) -> bool:
    """torch's own private state. An RNN's `_flat_weights` only repeats its parameters."""
    return (
        name in (*_GROUPS, "_non_persistent_buffers_set", "_backend", "_all_weights")
        or name.startswith("_flat_weight")
        or (name.startswith(_HOOKED) and "hook" in name)
    )


def module_of(call: Call) -> Module | None:
    # These two are rebuilt from their first argument, and have no state.
    if call.path == "torch._dynamo.eval_frame.OptimizedModule" and call.args:
        return Module([("_orig_mod", call.args[0])], {})
    if call.path.startswith("torch.ao.nn.") and type(call.state) is tuple and len(call.state) == len(_CONVOLUTION):
        fields = dict(zip(_CONVOLUTION, call.state, strict=True))
        return Module([(name, fields.pop(name)) for name in ("weight", "bias")], fields)
    state = as_dict(call.args[0]) if call.path == "torch.fx.graph_module.reduce_graph_module" else attributes(call)
    if not all(key in state for key in _GROUPS):
        return None
    parameters, buffers, children = (as_dict(state[key]) for key in _GROUPS)
    transient = unwrapped(state.get("_non_persistent_buffers_set"))
    others = {name: value for name, value in buffers.items() if type(transient) is list and name in transient}
    listed = [entry for group in (parameters, buffers, children) for entry in group.items() if entry[0] not in others]
    for name, value in state.items():
        if type(value) is Call and value.path == "torch.ScriptObject":
            listed.append((name, value))  # The packed weights of a quantised layer.
        elif type(name) is str and not _is_bookkeeping(name):
            others[name] = value
    return Module(listed, others)
