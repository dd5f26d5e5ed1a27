"""Which axis of each weight is which.

Outputs are `g o p q`, inputs `i j`, and the window `d h w`. A `1` is an axis of length one that means nothing.
"""

from collections import defaultdict
from math import prod

from checkpoint_hub.porting.suggesting.layers import Layer
from checkpoint_hub.porting.suggesting.order import is_in_block
from checkpoint_hub.porting.suggesting.words import Path

_WINDOW = {3: "w", 4: "hw", 5: "dhw"}
_INPUT_FIRST_LEAVES = ("kernel", "w", "weights")
_BY_CLASS = {"Linear": "oi", "NonDynamicallyQuantizableLinear": "oi", "Conv1D": "io", "Dense": "io"}
_WIDEST_WINDOW = 16


def _bias_size(layer: Layer) -> int | None:
    return prod(layer.tensors["bias"].shape) if "bias" in layer.tensors else None


def _evident_matrix(layer: Layer) -> str | None:
    """What a matrix that is not square shows by itself: by its bias, or by being the wide half of an MLP."""
    rows, columns = layer.main.shape
    if rows == columns:
        return None
    if (bias := _bias_size(layer)) in (rows, columns):
        return "oi" if bias == rows else "io"
    if "expert" not in layer.concepts and layer.concepts & {"expand", "contract"}:
        return "oi" if (rows > columns) == ("expand" in layer.concepts) else "io"
    return None


def _evident_conv(layer: Layer) -> str | None:
    """Where the window lies, if just one pair of axes looks like one."""
    shape = layer.main.shape
    places = [at for at in range(3) if shape[at] == shape[at + 1] <= _WIDEST_WINDOW]
    if len(places) != 1 or (places == [0] and _bias_size(layer) == shape[0] != shape[-1]):
        return None
    return ("hwio", "ohwi", "oihw")[places[0]]


class _Evidence:
    """What the layers of one side that cannot be mistaken say about those that can."""

    def __init__(self, layers: list[Layer], partner_ranks: set[int]) -> None:
        self.partner_ranks = partner_ranks
        self.matrices: dict[tuple[str, Path], set[str]] = defaultdict(set)
        self.convs: dict[str, set[str]] = defaultdict(set)
        leaves = {tensor.leaf for layer in layers for tensor in layer.tensors.values()}
        self.has_kernels, self.outside_blocks = "kernel" in leaves, False
        self.widths = {layer.main.shape[0] for layer in layers if layer.is_norm}
        self.is_torch = bool(leaves & {"running_mean", "num_batches_tracked"})
        for layer in layers:
            shape, leaf = layer.main.shape, layer.main.leaf
            if "recurrent" in layer.tensors:
                continue
            if len(shape) == 2 and not layer.is_table and (axes := _evident_matrix(layer)):
                self.outside_blocks |= not is_in_block(layer)
                for depth in range(len(layer.path) + 1):
                    self.matrices[leaf, layer.path[:depth]].add(axes)
            elif len(shape) == 4 and (axes := _evident_conv(layer)):
                self.convs[leaf].add(axes)

    def matrix(self, layer: Layer) -> tuple[str, bool]:
        leaf = layer.main.leaf
        if layer.is_table:
            return "oi", True
        if axes := _BY_CLASS.get(layer.type) or ("io" if leaf == "kernel" else _evident_matrix(layer)):
            return axes, True
        for depth in range(len(layer.path), -1, -1) if leaf else ():
            if votes := self.matrices.get((leaf, layer.path[:depth])):
                # A PyTorch model whose blocks are (in, out) may still have an ordinary head.
                return max(votes), len(votes) == 1 and (
                    votes == {"oi"} or leaf != "weight" or is_in_block(layer) or self.outside_blocks
                )
        if leaf in ("weight", "weight_ih"):
            return "oi", self.is_torch or leaf == "weight_ih"
        return "io", False

    def conv(self, layer: Layer) -> tuple[str, bool]:
        shape, leaf, bias = layer.main.shape, layer.main.leaf, _bias_size(layer)
        window = _WINDOW[len(shape)]
        style = "hwio" if leaf in _INPUT_FIRST_LEAVES else "oihw"
        # A window that is not square can pass for channels, so only unanimous layers overrule the name.
        if len(votes := self.convs[leaf]) == 1 and leaf != "kernel" and not (self.is_torch and "hwio" in votes):
            style = min(votes)
        if style == "hwio":
            by_channel = "depthwise" in layer.concepts or layer.type.startswith("Depthwise")
            if shape[-2] > 1 and (bias == shape[-2] * shape[-1] or (by_channel and bias is None and shape[-1] <= 4)):
                return window + "op", True
        elif len(shape) == 5 and (5 not in self.partner_ranks or bias == shape[0] * shape[1] != shape[0]):
            return "goihw", True
        elif len(shape) == 4 and 4 not in self.partner_ranks and 3 in self.partner_ranks and min(shape[2:]) > 1:
            return "goiw", True
        return style.replace("hw", window), True

    def axes(self, layer: Layer) -> tuple[str, bool]:
        shape, leaf = layer.main.shape, layer.main.leaf
        long_axes = sum(size > 1 for size in shape)
        if "weight" not in layer.tensors or len(shape) < 2 or (leaf in ("gamma", "scale", "g") or not leaf):
            if long_axes != 2:
                return "", True
            is_projection = self.has_kernels and "attention" in layer.concepts
            axes, known = ("oi", True) if layer.is_table or len(shape) > 2 else ("io", is_projection)
            letters = iter(axes)
            return "".join(next(letters) if size > 1 else "1" for size in shape), known
        is_elementwise = "bias" in layer.tensors and layer.tensors["bias"].shape == shape
        if "mean" in layer.tensors or is_elementwise or len(shape) > 5:
            return "", True
        if len(shape) == 2:
            return self.matrix(layer)
        if (
            "attention" in layer.concepts
            and leaf in _INPUT_FIRST_LEAVES
            and (shape[0] > 1 or leaf == "kernel")
            and "conv" not in layer.words
        ):
            bias = layer.tensors.get("bias")
            reads = (
                len(bias.shape) > 1
                if bias
                else bool(layer.concepts & {"query", "key", "value"} or "qkv" in layer.words)
            )
            if len(shape) == 3:
                heads_first = shape[0] not in self.widths and shape[1] in self.widths
                return (("oip" if heads_first else "iop") if reads else "ijo"), True
            if len(shape) == 4 and reads and "qkv" in layer.words:
                return "iopq", True
        return self.conv(layer)


def assign_layouts(layers: list[Layer], partner: list[Layer]) -> None:
    evidence = _Evidence(layers, {len(layer.main.shape) for layer in partner})
    for layer in layers:
        layer.axes, layer.layout_known = evidence.axes(layer)
