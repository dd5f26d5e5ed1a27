"""Handing numpy arrays to the framework that the caller asks for, without a copy where it allows that."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from checkpoint_hub.engine.buffers import copied
from checkpoint_hub.engine.source import TensorSource
from checkpoint_hub.model.dtypes import Array, numpy_dtype
from checkpoint_hub.model.errors import MissingDependencyError, OptionError, UnsupportedTensorError
from checkpoint_hub.model.text import some

#: TensorFlow ends the process if it is lent memory that is less aligned.
_TENSORFLOW_ALIGNMENT = 64


def _is_narrow(array: Array) -> bool:
    """Only numpy's own dtypes pass through its protocols, so others cross as integers of their width."""
    return array.dtype.isbuiltin == 2


def torch_tensor(torch: Any, array: Array) -> Any:
    # torch has no read-only tensors, and a write to a mapped file's pages would end the process.
    array = array if array.flags.writeable else copied(array)
    if _is_narrow(array):
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
    return torch.from_numpy(array)


class _Framework(ABC):
    on_host: bool

    @abstractmethod
    def has(self, dtype: str) -> bool: ...

    @abstractmethod
    def take(self, array: Array) -> Any: ...

    def send(self, source: TensorSource, names: Sequence[str]) -> dict[str, Any]:
        """To a device, while the host holds only a few tensors at a time."""
        return {name: self.take(array) for name, array in source.stream(names)}


class _Torch(_Framework):
    def __init__(self, torch: Any, device: Any) -> None:
        self._torch, self._device = torch, torch.empty(0, device="cpu" if device is None else device).device
        self.on_host = self._device.type == "cpu"

    def has(self, dtype: str) -> bool:
        # torch names the integers of 2 and 4 bits, but can do nothing with them.
        return hasattr(self._torch, dtype) and not dtype.endswith(("int2", "int4"))

    def take(self, array: Array) -> Any:
        return torch_tensor(self._torch, array)

    def send(self, source: TensorSource, names: Sequence[str]) -> dict[str, Any]:
        # In pieces, whose host memory is used again: fresh pages cost more than the transfer.
        torch, infos = self._torch, map(source.info, names)
        tensors = {at.name: torch.empty(at.shape, dtype=getattr(torch, at.dtype), device=self._device) for at in infos}
        for name, values, start in source.chunks(names):
            tensors[name].view(-1)[start : start + values.size].copy_(self.take(values))
        return tensors


class _Jax(_Framework):
    def __init__(self, jax: Any, device: Any) -> None:
        if isinstance(device, str):
            platform, _, number = device.partition(":")
            device = jax.devices(platform)[int(number or 0)]
        self._jax, self._device = jax, device
        self._wide_types = jax if hasattr(jax, "enable_x64") else import_module("jax.experimental")
        self.on_host = getattr(device or jax.devices()[0], "platform", None) == "cpu"

    def has(self, dtype: str) -> bool:
        return hasattr(self._jax.numpy, dtype)

    def take(self, array: Array) -> Any:
        # JAX would otherwise cut 64-bit values to 32 without a word.
        with self._wide_types.enable_x64(True):
            tensor = self._jax.device_put(array, self._device, may_alias=True)
        # A transfer that is still under way holds on to its host memory.
        return tensor if self.on_host else tensor.block_until_ready()


class _TensorFlow(_Framework):
    def __init__(self, tf: Any, device: Any) -> None:
        kind, _, number = str(device or "cpu").upper().replace("CUDA", "GPU").partition(":")
        self._tf, self.on_host = tf, kind.strip("/") == "CPU"
        self._device = f"/device:{kind.strip('/')}:{number or 0}"
        # TensorFlow would quietly use the CPU in place of a device that is not there.
        if all(known.name != self._device for known in tf.config.list_logical_devices()):
            raise ValueError("no such device")

    def has(self, dtype: str) -> bool:
        try:
            self._tf.as_dtype(numpy_dtype(dtype))
        except TypeError:
            return False
        return True

    def take(self, array: Array) -> Any:
        tf, dtype = self._tf, self._tf.as_dtype(array.dtype)
        lendable = array.size and array.flags.writeable and array.ctypes.data % _TENSORFLOW_ALIGNMENT == 0
        # It has no way to take integers for any narrow type but bfloat16.
        crosses = dtype == tf.bfloat16 or not (_is_narrow(array) or array.dtype.hasobject)
        with tf.device(self._device):
            if not (self.on_host and lendable and crosses):
                return tf.constant(array, dtype)
            lent = tf.experimental.dlpack.from_dlpack((array.view("i2") if _is_narrow(array) else array).__dlpack__())
            return tf.bitcast(lent, dtype) if _is_narrow(array) else lent


_FRAMEWORKS: dict[str, Callable[[Any, Any], _Framework]] = {
    "torch": _Torch,
    "jax": _Jax,
    "tensorflow": _TensorFlow,
}


def tensors_for(framework: str, device: Any, source: TensorSource, names: Sequence[str]) -> dict[str, Any]:
    if framework == "numpy":
        if str(device) != "cpu":
            raise OptionError(f"numpy has no device {device!r}. Pass framework='torch', 'jax' or 'tensorflow' too.")
        return source.read_many(names)
    if framework not in _FRAMEWORKS:
        raise OptionError(f"There is no framework {framework!r}. Choose from {some(['numpy', *_FRAMEWORKS])}.")
    try:
        module = import_module(framework)
    except ImportError as error:
        raise MissingDependencyError(f"{framework} cannot be imported. Install it: pip install {framework}") from error
    try:
        taker = _FRAMEWORKS[framework](module, device)
    except (AssertionError, IndexError, RuntimeError, TypeError, ValueError) as error:
        raise OptionError(
            f"{framework} cannot use device={device!r} here. Choose one that this machine has."
        ) from error
    for dtype, name in {source.info(name).dtype: name for name in reversed(names)}.items():
        if not taker.has(dtype):
            raise UnsupportedTensorError(
                f"{source.details.name}: {framework} has no {dtype}, the dtype of {name!r}. "
                "Leave such tensors out with select(exclude=...), or load them as numpy arrays."
            )
    if not taker.on_host:
        return taker.send(source, names)
    arrays = source.read_many(names)
    # Where the framework copies, each array is freed as soon as it has been.
    return {name: taker.take(arrays.pop(name)) for name in names}
