"""port, suggest and check_forward."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np

from checkpoint_hub.api import reading
from checkpoint_hub.api.checkpoint import Checkpoint
from checkpoint_hub.api.foreign import foreign, is_tensor
from checkpoint_hub.api.in_memory import InMemory, flattened
from checkpoint_hub.api.porting_targets import is_url, target_of
from checkpoint_hub.api.write_inputs import options_for
from checkpoint_hub.engine.source import TensorSource
from checkpoint_hub.model.dtypes import Array
from checkpoint_hub.model.errors import OptionError
from checkpoint_hub.porting.forward import ForwardReport, compare
from checkpoint_hub.porting.plan import make_plan
from checkpoint_hub.porting.ported import Ported
from checkpoint_hub.porting.rules import Rules, RulesLike
from checkpoint_hub.porting.target import Target
from checkpoint_hub.storage.resolve import Url

Source = TensorSource | Url | Mapping[str, Any]


def _source(source: Source, options: dict[str, Any], stack: ExitStack) -> TensorSource:
    if isinstance(source, TensorSource):
        return source
    return InMemory(source) if isinstance(source, Mapping) else stack.enter_context(reading.open(source, **options))


@contextmanager
def _target(target: Any, source: Source, options: dict[str, Any]) -> Iterator[Target]:
    if not is_url(target):
        yield target_of(target)
        return
    # The format and its options describe the source alone.
    shared = {key: value for key, value in options.items() if key not in ("format", "backend_options")}
    shared["storage_options"] = options_for(target, source, options.get("storage_options"))
    with reading.open(target, **shared) as checkpoint:
        yield Target.of(checkpoint)


def port(source: Source, rules: RulesLike, target: Any = None, **options: Any) -> Checkpoint:
    """A lazy view of `source` under `rules`. They are checked first, from headers alone.

    Args:
        source: A checkpoint, a URL or a dict of arrays. Closing the result closes it.
        rules: Their text, a file's path, a preset's name, or `Rules`.
        target: What the result must match: a checkpoint, a URL, a live model, or a dict of shapes or arrays.
        options: Those of `open`, for whichever is a URL. `limits` binds the rules too.
    """
    rules = Rules.of(rules)
    with ExitStack() as on_failure:
        tensors = _source(source, options, on_failure)
        with nullcontext() if target is None else _target(target, source, options) as wanted:
            plan = make_plan(tensors, rules, wanted, options.get("limits"))
        on_failure.pop_all()
    return Checkpoint(Ported(tensors, plan))


def suggest(source: Source, target: Any, *, values: bool = True, **options: Any) -> Rules:
    """Rules that port `source` to `target`, which are as for `port`. Read `rules.doubts` before you trust them.

    With `values`, a few small tensors are read to learn whether both sides hold the same weights, and if so, all are.
    """
    from checkpoint_hub.porting.suggesting.drafting import suggest_rules

    with ExitStack() as stack:
        tensors = _source(source, options, stack)
        return suggest_rules(tensors, stack.enter_context(_target(target, source, options)), values)


def _activations(side: Any, input: Any) -> dict[str, Array]:
    if callable(side):
        if input is None:
            raise OptionError("check_forward needs an input to call the models with. Pass it as the third argument.")
        # A model may work in place, and the other must see the same input.
        side = side(input.copy() if isinstance(input, np.ndarray) else input)
    leaves = flattened(side if isinstance(side, Mapping) else {"output": side})
    return {
        name: foreign(name, value).fetch() if is_tensor(value) else np.asarray(value)
        for name, value in leaves.items()
        if is_tensor(value) or isinstance(value, int | float | np.number)
    }


def check_forward(
    reference: Callable[[Any], Any] | Mapping[str, Any],
    ported: Callable[[Any], Any] | Mapping[str, Any],
    input: Any = None,
    *,
    names: Mapping[str, str] | None = None,
    atol: float = 2e-5,
    rtol: float = 1e-5,
    channels_last: bool = False,
) -> ForwardReport:
    """Find the first layer, in the reference's order, at which two models diverge.

    Args:
        reference, ported: Activations by layer, or a function of `input` that returns them or just the output.
        names: The ported model's name for each of the reference's layers, where they differ.
        channels_last: The reference's images are NHWC, and the ported model's NCHW.
    """
    return compare(_activations(reference, input), _activations(ported, input), names or {}, atol, rtol, channels_last)
