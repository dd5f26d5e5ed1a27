"""Grouping a checkpoint's tensors into layers, and naming each one's role there."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

from checkpoint_hub.model.info import TensorInfo
from checkpoint_hub.model.locations import Shape
from checkpoint_hub.porting.folding import grouped
from checkpoint_hub.porting.plan import VARIABLE_SUFFIX
from checkpoint_hub.porting.suggesting.words import MADE_UP, Path, concepts_of, path_of, words_of

_ROLES = {
    "mean": "running_mean|moving_mean|mean",
    "variance": "running_var|moving_variance|variance|var",
    "count": "num_batches_tracked",
    "recurrent": "recurrent_kernel|weight_hh",
    "recurrent_bias": "bias_hh",
    "weight": "weight_ih|weights?|kernel|gamma|scale",
    "bias": "bias_ih|bias|biases|beta|offset",
}
#: A role only as the whole last part of a name.
_BRIEF = {"w": "weight", "g": "weight", "b": "bias", "embedding": "weight", "embeddings": "weight", "table": "weight"}
_LEAF = re.compile(
    "(?:(?P<owner>.*?)_)??(?:" + "|".join(f"(?P<{role}>{words})" for role, words in _ROLES.items()) + ")"
    r"(?P<direction>_l\d+(?:_reverse)?)?",
    re.IGNORECASE,
)
_TRAINING_STATE = re.compile(
    r"(?<![a-z])(optimi[sz]er\w*|opt_state|adam\w*|rmsprop\w*|momentum|exp_avg\w*|global_step|save_counter|"
    r"beta\d_power|ema|exponentialmovingaverage|seed_generator\w*|rngs?|lr_schedulers?|metrics|keras_api)(?![a-z])",
    re.IGNORECASE,
)
#: Where frameworks file their variables, which says nothing of the model.
_COLLECTION = re.compile(r"(?<![^./])(params|batch_stats)[./]|\.value$|:0$")


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: Shape
    dtype: str
    #: The word for its role, which hints at the framework; "" for a parameter that has a name of its own.
    leaf: str = ""
    #: The tensors that this one stands for, if the file holds it gate by gate.
    members: tuple[str, ...] = ()
    tied_to: str | None = None


@dataclass(eq=False)
class Layer:
    path: Path
    tensors: dict[str, Tensor]
    words: frozenset[str]
    concepts: set[str]
    #: Its place in the file.
    position: int
    #: If it has a label: that, and its name in the file, where the framework made that up.
    label: Path = ()
    route: Path = ()
    #: A live layer's class.
    type: str = ""
    #: A letter for each axis of the weight; see `layouts`.
    axes: str = ""
    layout_known: bool = True
    #: For a piece of a fused layer: which one, and the proportions of all.
    piece: tuple[int, tuple[int, ...]] | None = None
    doubt: str = ""
    #: Equal on both sides if the weights hold the same values.
    twin: int | None = None
    #: For a batch norm, the convolution before it.
    follows: Layer | None = None

    @property
    def main(self) -> Tensor:
        return self.tensors.get("weight") or next(iter(self.tensors.values()))

    def extent(self, letters: str) -> int:
        return prod(size for size, axis in zip(self.main.shape, self.axes, strict=False) if axis in letters)

    @property
    def outputs(self) -> int:
        return self.extent("gopq")

    @property
    def inputs(self) -> int:
        return self.extent("ij")

    @property
    def window(self) -> Shape:
        return tuple(size for size, axis in zip(self.main.shape, self.axes, strict=False) if axis in "dhw" and size > 1)

    @property
    def is_recurrent(self) -> bool:
        has_matrices = all(
            role in self.tensors and len(self.tensors[role].shape) == 2 for role in ("weight", "recurrent")
        )
        return has_matrices and (
            "bias" in self.tensors or "recurrent_bias" not in self.tensors or bool(self.main.members)
        )

    @property
    def is_norm(self) -> bool:
        return len(self.main.shape) == 1 and bool(self.main.leaf) and bool(self.tensors.keys() & {"weight", "mean"})

    @property
    def is_table(self) -> bool:
        """An embedding: rows that are looked up, which every framework stores alike."""
        if self.type or self.main.leaf.startswith("embedding"):
            return "embed" in (self.type or self.main.leaf).lower()
        own = concepts_of(self.path[-1:])
        return (
            len(self.tensors) == 1
            and self.main.leaf != "kernel"
            and not own.isdisjoint({"embedding", "relative", "position", "word", "segment"})
            and not words_of(self.path[-1:]) & {"proj", "projection", "dense", "linear", "in", "hidden"}
        )


def _keras_leaves(group: str, shapes: list[Shape]) -> list[str]:
    """Keras 3 numbers a layer's variables. Their shapes tell what they are."""
    ranks = [len(shape) for shape in shapes]
    if ranks[:2] == [2, 2] and len(ranks) < 4 and "cell" in group:
        return ["kernel", "recurrent_kernel", "bias"]
    if ranks[1:] and ranks[0] == ranks[1] > 2 and "separable" in group:
        return ["depthwise_kernel", "pointwise_kernel", "bias"]
    if set(ranks) == {1} and len(set(shapes)) == 1 and len(ranks) <= 4:
        has_statistics = len(ranks) > 2 or "batch_norm" in group
        trained = ["gamma", "beta"][4 - len(ranks) :] if has_statistics else ["gamma", "beta"]
        return [*trained, "moving_mean", "moving_variance"]
    if ranks[0] > 1 and (len(ranks) == 1 or (len(ranks) == 2 and ranks[1] < ranks[0] and prod(shapes[1]) > 0)):
        return ["embeddings" if "embedding" in "".join(group.split("/")[-2:]) and len(ranks) == 1 else "kernel", "bias"]
    return [f"variable_{at}" for at in range(len(ranks))]


def _spellings(infos: Mapping[str, TensorInfo], labels: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    """Each tensor's name and label, without what frameworks add to all."""
    spelled = {
        name: (_COLLECTION.sub("", name.removesuffix(VARIABLE_SUFFIX)), _COLLECTION.sub("", labels.get(name, "")))
        for name in infos
    }
    numbered = [name for name in infos if re.search(r"(^|/)vars/\d{1,4}$", name)]
    for names in grouped(numbered, lambda name: name.rpartition("vars/")[0]).values():
        names.sort(key=lambda name: int(name.rpartition("/")[2]))
        group = names[0].rpartition("vars/")[0]
        hints = group + spelled[names[0]][1].rpartition("/")[0].rpartition("/")[2]
        for name, leaf in zip(names, _keras_leaves(hints, [infos[name].shape for name in names]), strict=False):
            label = spelled[name][1].rpartition("/")[0].removesuffix("/vars")
            spelled[name] = group + leaf, label and f"{label}/{leaf}"
    return spelled


def _split(name: str) -> tuple[str, str, str]:
    """The layer's name, the tensor's role, and the word for it."""
    if not name:
        return "", "weight", ""
    at = max(name.rfind("/"), name.rfind("."))
    layer, leaf = name[: max(at, 0)], name[at + 1 :].lstrip("_")
    leaf = re.sub(r"^([wb])_0$", r"\1", leaf)
    if leaf.lower() in _BRIEF and layer:
        return layer, _BRIEF[leaf.lower()], leaf.lower()
    if not (found := _LEAF.fullmatch(leaf)) or (found["owner"] and (found["weight"] or "").lower() == "scale"):
        return name, "weight", ""
    role = next(role for role in _ROLES if found[role])
    if role == "bias" and concepts_of(path_of(found["owner"] or "")) & {"relative", "position"}:
        return name, "weight", ""
    return "/".join(filter(None, [layer, found["owner"], found["direction"]])), role, found[role].lower()


def _is_training_state(name: str, infos: Mapping[str, TensorInfo]) -> bool:
    owner = infos.get(name.rpartition("/")[0])
    return bool(_TRAINING_STATE.search(name)) or (owner is not None and owner.shape == infos[name].shape)


def find_layers(infos: Mapping[str, TensorInfo], labels: Mapping[str, str], classes: Mapping[str, str]) -> list[Layer]:
    """Optimiser slots and the like belong to no layer, unless there is nothing else."""
    weights = {name: info for name, info in infos.items() if not _is_training_state(name, infos)} or infos
    layers: dict[str, Layer] = {}
    for name, (plain, label) in _spellings(weights, labels).items():
        (owner, role, leaf), (alias, label_role, label_leaf) = _split(plain), _split(label)
        if label_leaf and not leaf:
            owner, role, leaf = alias, label_role, label_leaf
        if owner in layers and role in layers[owner].tensors:
            owner = f"{owner}/{name}"
        if owner not in layers:
            path, other = path_of(owner), path_of(alias)
            route = path if other and words_of(path) <= MADE_UP else ()
            words, concepts = words_of(path) | words_of(other), concepts_of(path) | concepts_of(other)
            # A name that a person chose says more than one that a framework made up.
            if route and not words_of(other) <= MADE_UP:
                path = other
            layers[owner] = Layer(path, {}, words, concepts, len(layers), other, route, classes.get(name, ""))
        layers[owner].tensors[role] = Tensor(
            name, weights[name].shape, weights[name].dtype, leaf, tied_to=weights[name].tied_to
        )
    found = list(layers.values())
    _join_separable_biases(layers, found)
    return found


def _join_separable_biases(layers: dict[str, Layer], found: list[Layer]) -> None:
    for owner, layer in layers.items():
        for half in (f"{owner}/pointwise", f"{owner}/depthwise"):
            if set(layer.tensors) == {"bias"} and half in layers and "bias" not in layers[half].tensors:
                layers[half].tensors |= layer.tensors
                found.remove(layer)
                break
