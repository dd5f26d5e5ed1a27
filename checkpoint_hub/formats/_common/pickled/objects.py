"""Names for everything in an unpickled object."""

import posixpath
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct

from checkpoint_hub.formats._common.flatten import SCALARS, Children, Flattener, Plain
from checkpoint_hub.formats._common.numpy_layout import NoArray
from checkpoint_hub.formats._common.pickled import arrays
from checkpoint_hub.formats._common.pickled.machine import Call, Global, Persistent, Stored
from checkpoint_hub.formats._common.pickled.modules import Module, module_of
from checkpoint_hub.formats._common.pickled.tensors import Affine, Rebuilder, Storage, view
from checkpoint_hub.formats._common.pickled.values import as_dict, attributes, short_name, unwrapped
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.model.catalog import Catalog
from checkpoint_hub.model.dtypes import ITEMSIZE
from checkpoint_hub.model.info import Quantization
from checkpoint_hub.model.locations import Location, Record, Strided
from checkpoint_hub.storage.blob import SliceBlob

Meaning = Location | Children | Plain

_OUTSIDE_STATE_DICT = "it is no part of its module's state_dict(); backend_options={'all_attributes': True} lists it"
_ON_A_TENSOR = "it is an attribute of a tensor; backend_options={'all_attributes': True} lists it"
#: Marks that `nn.Buffer` and transformers put on every tensor.
_TENSOR_FLAGS = ("_is_", "persistent")
_DEEPEST_WRAPPER = 32


class _Unlisted(Struct):
    """An attribute of a torch module that `state_dict()` leaves out."""

    value: Any


def _no_storage(_: Any) -> Storage:
    raise NoArray("it refers to data that is kept outside the pickle")


class PickledObjects(Flattener):
    """`persistent` gives the storage, or tensor, that a persistent id stands for."""

    own_type = Call

    def __init__(
        self, file: Context, catalog: Catalog, persistent: Callable[[Any], Storage | Location] = _no_storage
    ) -> None:
        super().__init__(file, catalog)
        self._persistent = persistent
        self._rebuilder = Rebuilder(file, self.interpret, self._storage, self._attach)
        self._everything = file.options.get("all_attributes")
        self._known: dict[Call, Location] = {}
        self._wrappers: dict[int, _Unlisted] = {}
        self._affine: dict[str, Affine] = {}
        self._depth = self._metadata_bytes = 0
        self.uint16_as = "uint16"

    def flatten(self, root: Any, index_size: int, name: str = "") -> None:
        super().flatten(root, index_size, name)
        stored = [
            part for how in self._affine.values() for part in (how.scale, how.zero_point) if isinstance(part, Location)
        ]
        values = dict(zip(stored, self.file.read_arrays(stored), strict=True)) if stored else {}
        for tensor, how in self._affine.items():
            scale, zero_point = (
                values[part].tolist() if isinstance(part, Location) else part for part in (how.scale, how.zero_point)
            )
            if how.axis is None:
                self.catalog.quantization[tensor] = Quantization(float(scale), zero_point + 0)
            elif len(scale) == len(zero_point) == self.catalog.tensors[tensor].shape[how.axis]:
                self.catalog.quantization[tensor] = Quantization(
                    tuple(map(float, scale)), tuple(at + 0 for at in zero_point), how.axis
                )
            else:
                raise self.file.corrupt(f"tensor {tensor!r} does not have one scale for each channel")
        # This object is part of a cycle, so what it holds would wait for the collector.
        for held in (self._affine, self._known, self._wrappers, self.attached):
            held.clear()

    def add(self, name: str, location: Location) -> None:
        if self.attached and self.catalog.skipped.get(name) == _ON_A_TENSOR:
            # An entry has the better right to its name.
            del self.catalog.skipped[name]
            self.catalog.add(name, location)
            self.catalog.skip(name, _ON_A_TENSOR)
        else:
            name = self.catalog.add(name, location)
        if location in self._rebuilder.quantized:
            self._affine[name] = self._rebuilder.quantized[location]

    def key_text(self, key: Any) -> str:
        if type(key) is tuple:
            return "(" + ", ".join(map(self.key_text, key)) + ")"
        if type(key) is Call:
            # An enum or a numpy integer is best known by its value.
            if arrays.numpy_function(key) == "scalar":
                return str(self._scalar(key))
            value = key.args[0] if type(key.args) is tuple and len(key.args) == 1 else None
            return value if type(value) is str else f"<{short_name(key.function)}>"
        return (
            key.path
            if type(key) is Global
            else f"<{type(key).__name__}>"
            if isinstance(key, Persistent | Stored)
            else str(key)
        )

    def embedded(self, data: Any) -> Catalog:
        """The catalog of a file that the pickle holds as bytes."""
        record = arrays.bytes_record(data, self.file)
        return self.file.describe(self.file.within(SliceBlob(record.blob, record.offset, record.size, self.file.name)))

    def _storage(self, value: Any) -> Storage:
        if type(value) is Persistent:
            found = self._persistent(value.id)
            if type(found) is Storage:
                return found
        elif type(value) is Call and value.path == "torch.storage._load_from_bytes":
            # Plain `pickle.dump` keeps each storage as a small torch file of its own.
            if value not in self._known:
                self._known[value] = self.embedded(value.args[0]).tensors["tensor"]
            whole = self._known[value]
            assert isinstance(whole, Strided)
            return Storage("", whole.dtype, whole.record, whole.big_endian)
        raise ValueError("a tensor's storage is no storage")

    def interpret(self, value: Any) -> Meaning:
        if type(value) is not Call:
            return self._atom(value)
        if value in self._known:
            return self._known[value]
        self._depth += 1
        try:
            if self._depth > _DEEPEST_WRAPPER:
                raise ValueError("an object wraps itself")
            function = value.function
            rebuild = self._rebuilder.functions.get(function.path) if type(function) is Global else None
            meaning: Meaning = rebuild(*value.args) if rebuild else self.call(value)
        finally:
            self._depth -= 1
        if isinstance(meaning, Location):
            self._known[value] = meaning
        return meaning

    def _atom(self, value: Any) -> Meaning:
        if type(value) is Global:
            return Plain(value.path)
        if type(value) is Stored:
            data = self._bytes(value.record)
            return Plain(data.decode(errors="surrogatepass") if value.text else data)
        if type(value) is Persistent:
            found = self._persistent(value.id)
            if isinstance(found, Location):
                return found
            return view(found, 0, ((found.record.size - found.offset) // ITEMSIZE[found.dtype or "uint8"],), (1,))
        if type(value) is _Unlisted:
            meaning = self._meaning(value.value)
            if isinstance(meaning, Location):
                raise NoArray(_OUTSIDE_STATE_DICT)
            return (
                Children((key, self._unlisted(item)) for key, item in meaning.items)
                if isinstance(meaning, Children)
                else meaning
            )
        return super().interpret(value)

    def _unlisted(self, value: Any) -> _Unlisted:
        # One wrapper for each object, so that a cycle is still seen to be one.
        return value if type(value) is _Unlisted else self._wrappers.setdefault(id(value), _Unlisted(value))

    def _bytes(self, record: Record) -> bytes:
        self._metadata_bytes += record.size
        self.file.limits.check("max_index_bytes", self._metadata_bytes, self.file.name, "the size of its metadata")
        return record.blob.read(record.offset, record.size)

    def _scalar(self, call: Call) -> Any:
        if call.args[0].args[0] in ("O4", "O8"):
            raise NoArray("it is a numpy object")
        return self.file.read_arrays([arrays.array_location(call, self.file)])[0].item()

    def call(self, call: Call) -> Meaning:
        """The meaning of an object that is no torch tensor."""
        path, function = call.path, arrays.numpy_function(call)
        if function == "scalar":
            return Plain(self._scalar(call))
        if function in ("_reconstruct", "_frombuffer"):
            dtype, _, _, data = arrays.array_parts(call)
            if type(data) is list:
                return Children([(..., data)])
            location = arrays.array_location(call, self.file, self.uint16_as)
            if how := arrays.quantization_of(dtype):
                self._rebuilder.quantized[location] = Affine(how.scale, how.zero_point)
            return location
        if path == "numpy.ma.core._mareconstruct":
            return Children(arrays.masked_parts(call))
        if path == "torch.ScriptObject":  # Its state, and its class's name.
            return Children([(..., call.state[0])])
        if path == "jax._src.array._reconstruct_array":
            return self.interpret(Call(*call.args[:3]))
        if path in ("_codecs.encode", "builtins.bytes", "builtins.bytearray") and type(arrays.payload(call)) in (
            bytes,
            Stored,
        ):
            return Plain(self._bytes(arrays.bytes_record(call, self.file)))
        if path.startswith("pathlib.") and all(type(part) is str for part in call.args):
            return Plain(posixpath.join("", *call.args))
        if path in ("torch.device", "numpy.dtype") and type(call.args[0]) is str:
            return Plain(":".join(str(part) for part in call.args if type(part) in (str, int)))
        if path == "builtins.complex":
            return Plain(complex(*call.args))
        if (inner := unwrapped(call)) is not call:
            return Children([(..., inner)])
        if module := module_of(call):
            return Children(self._module(module))
        return Children(_contents(call, attributes(call)))

    def _module(self, module: Module) -> Iterator[tuple[Any, Any]]:
        yield from ((name, value) for name, value in module.listed if value is not None)
        for name, value in module.others.items():
            if value is not None:
                yield name, value if self._everything else self._unlisted(value)

    def _attach(self, location: Location, state: dict[Any, Any]) -> None:
        """A tensor's attributes often lead back to its whole model, so they are entered only on request."""
        self.attached[location] = [
            (name, value if self._everything or type(value) in SCALARS else NoArray(_ON_A_TENSOR))
            for name, value in state.items()
            if value is not None and not (type(value) is bool and self.key_text(name).startswith(_TENSOR_FLAGS))
        ]


def _contents(call: Call, state: dict[Any, Any]) -> Iterator[tuple[Any, Any]]:
    """Everything that an unknown object holds."""
    entries = as_dict(call)
    yield from entries.items()
    yield from enumerate(call.items or ())
    # A state dict carries its modules' versions, and some dict classes repeat their entries as attributes.
    yield from (
        (key, value)
        for key, value in state.items()
        if not (key == "_metadata" and call.path == "collections.OrderedDict") and entries.get(key, call) is not value
    )
    if not state and call.state is not None and type(call.state) is not dict:
        yield ..., call.state
    args = call.args if type(call.args) is tuple else ()
    if call.path == "copyreg._reconstructor":
        args = args[2:]
    if not call.path.startswith("collections.") or call.path == "collections.deque":
        given = [(position, value) for position, value in enumerate(args) if value is not None]
        yield from [(..., given[0][1])] if len(given) == 1 == len(args) else given
