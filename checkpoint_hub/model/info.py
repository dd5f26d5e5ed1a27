"""What a checkpoint says about its tensors, graphs and code."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

from checkpoint_hub.model.dtypes import ITEMSIZE
from checkpoint_hub.model.locations import Shape
from checkpoint_hub.model.text import byte_size, counted, printable, some


def shape_text(shape: Sequence[int]) -> str:
    return f"[{', '.join('?' if size < 0 else str(size) for size in shape)}]"


@dataclass(frozen=True, slots=True)
class Quantization:
    """How stored values map to real ones.

    Affine: `(stored - zero_point) * scale`; with `axis`, both hold one number for each index along it.
    Blocks (GGUF): `scale` is None, the tensor is raw bytes, and `type` and `shape` say what they encode.
    """

    scale: float | tuple[float, ...] | None
    zero_point: float | tuple[float, ...] = 0
    axis: int | None = None
    type: str = "affine"
    shape: Shape | None = None

    def __repr__(self) -> str:
        if self.scale is None:
            return printable(f"<Quantization {self.type} blocks of {shape_text(self.shape or ())}>")
        if isinstance(self.scale, tuple):
            return f"<Quantization {counted(len(self.scale), 'scale')} along axis {self.axis}>"
        return f"<Quantization scale {self.scale:.6g}, zero point {self.zero_point}>"


@dataclass(frozen=True, slots=True)
class TensorInfo:
    name: str
    dtype: str
    shape: Shape
    quantization: Quantization | None = None
    #: The first name under which the file lists the very same elements.
    tied_to: str | None = None

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * ITEMSIZE.get(self.dtype, 0)

    def __repr__(self) -> str:
        facts = [f"{self.dtype} {shape_text(self.shape)}"]
        facts += [byte_size(self.nbytes)] * all(size >= 0 for size in self.shape)
        facts += [f"quantised ({self.quantization.type})"] if self.quantization else []
        facts += [f"tied to {self.tied_to!r}"] * (self.tied_to is not None)
        return printable(f"<TensorInfo {self.name!r}: {', '.join(facts)}>")


@dataclass(frozen=True, slots=True)
class Output:
    name: str
    #: The variable that it shows, as `Operator.outputs` spells it.
    id: int | str
    #: MegEngine's id of the variable before the dump, which aliases refer to.
    original_id: int | None = None
    #: The variable's own name, where `name` is an alias.
    alias_of: str | None = None


@dataclass(frozen=True, slots=True)
class Operator:
    type: str
    name: str
    #: Variables: numbers in MegEngine, names in ONNX.
    inputs: tuple[int | str, ...] = ()
    outputs: tuple[int | str, ...] = ()
    #: The checkpoint's names of the tensors that it holds.
    tensors: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Graph:
    """A stored computation. In an input's shape, -1 is a size that the file leaves open."""

    inputs: list[TensorInfo]
    outputs: list[Output]
    operators: list[Operator]
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        inputs = some([info.name for info in self.inputs]) or "no inputs"
        outputs = some([output.name for output in self.outputs]) or "no outputs"
        return f"<Graph {inputs} -> {outputs}: {counted(len(self.operators), 'operator')}>"


@dataclass(frozen=True, slots=True)
class SourceRange:
    """A stretch of the Python that a scripted model was compiled from. `start` and `end` count UTF-8 bytes."""

    source: str = field(repr=False)
    filename: str | None
    first_line: int
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.encode()[self.start : self.end].decode(errors="replace")

    @property
    def line(self) -> int:
        return self.first_line + self.source.encode().count(b"\n", 0, self.start)

    @property
    def column(self) -> int:
        return self.start - self.source.encode().rfind(b"\n", 0, self.start) - 1


@dataclass(frozen=True, slots=True)
class VerifyReport:
    #: Tensors whose checksum matched.
    checked: list[str]
    #: Tensors that are all there, but for which the file has no checksum.
    without_checksum: list[str]
    #: Tensors that cannot be read, and why.
    damaged: dict[str, str]

    @property
    def ok(self) -> bool:
        return not self.damaged

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        counts = len(self.checked), len(self.without_checksum), len(self.damaged)
        return "<VerifyReport: {:,} checked, {:,} without a checksum, {:,} damaged>".format(*counts)
