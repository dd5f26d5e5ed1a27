"""Named steps, such as `conv keras torch`: how each framework stores the usual layers."""

from checkpoint_hub.porting.errors import Misfit

_CHANNELS_LAST = ["... i o -> o i ..."]
_SAME: list[str] = []
_LIKE_TORCH = {"torch": _SAME, "paddle": _SAME, "megengine": _SAME}
_CONV = _LIKE_TORCH | {"keras": _CHANNELS_LAST, "flax": _CHANNELS_LAST}


def _by_heads(pattern: str, paddle: list[str]) -> dict[str, list[str]]:
    return _LIKE_TORCH | {"keras": [pattern], "flax": [pattern], "paddle": paddle}


#: For each layer and framework, the steps to PyTorch's layout. The way back is their inverse.
_TO_TORCH: dict[str, dict[str, list[str]]] = {
    "dense": _LIKE_TORCH | {"keras": ["T"], "flax": ["T"], "paddle": ["T"], "adept": _SAME},
    "conv": _CONV | {"adept": _SAME},
    "grouped_conv": _CONV | {"megengine": ["groups o i ... -> (groups o) i ..."]},
    "depthwise": _CONV
    | {
        "keras": ["... c multiplier -> (c multiplier) 1 ..."],
        "megengine": ["c multiplier 1 ... -> (c multiplier) 1 ..."],
    },
    # Flax, by default, does not mirror the kernel as the others do.
    "conv_transpose": _LIKE_TORCH | {"keras": ["... o i -> i o ..."], "flax": ["... i o -> i o ...", "flip 2"]},
    "conv_bias": _LIKE_TORCH | {"keras": _SAME, "flax": _SAME, "megengine": ["1 c 1 1 -> c"], "adept": ["1 c -> c"]},
    "norm": _LIKE_TORCH | {"keras": _SAME, "flax": _SAME, "adept": _SAME, "megengine": ["reshape -1"]},
    "lstm": _LIKE_TORCH | {"keras": ["T"], "flax": ["T"], "tf1": ["T", "gates 0 icfo ifco"]},
    "gru": {"torch": _SAME, "paddle": _SAME, "keras": ["T", "gates 0 zrn rzn"], "flax": ["T"]},
    "gru_bias": {"torch": _SAME, "paddle": _SAME, "keras": ["gates -1 zrn rzn"], "flax": _SAME},
    "attention": _by_heads("d heads k -> (heads k) d", ["T"]),
    "attention_bias": _by_heads("heads k -> (heads k)", _SAME),
    "attention_output": _by_heads("heads k d -> d (heads k)", ["T"]),
    "rotary": {"halves": _SAME, "interleaved": ["(heads pairs 2) ... -> (heads 2 pairs) ..."]},
}
#: Sizes that a step can be told, as in `attention torch keras heads=8`.
_SIZES = {"grouped_conv": {"groups"}, "depthwise": {"multiplier"}, "rotary": {"heads", "head_dim"}} | {
    layer: {"heads"} for layer in _TO_TORCH if layer.startswith("attention")
}
_ALIASES = {"tf": "keras", "tensorflow": "keras", "pytorch": "torch", "jax": "flax"}
LAYERS = list(_TO_TORCH)


def _with_sizes(layer: str, text: str, sizes: dict[str, int]) -> str:
    for name, size in sizes.items():
        if name not in _SIZES.get(layer, ()):
            raise Misfit(f"`{layer}` has no size {name!r}. It has {', '.join(sorted(_SIZES.get(layer, ['none'])))}")
        if name == "head_dim":
            if size % 2:
                raise Misfit("head_dim must be even")
            name, size = "pairs", size // 2
        text = text.replace(name, f"{name}={size}", 1)
    return text


def to_torch(layer: str, framework: str, sizes: dict[str, int]) -> list[str]:
    """The steps that take this layer from `framework`'s layout to PyTorch's."""
    layouts = _TO_TORCH[layer]
    framework = _ALIASES.get(framework, framework)
    if framework == "tf1" and layer != "lstm" and not layer.startswith("gru"):
        framework = "keras"
    if framework not in layouts:
        raise Misfit(f"`{layer}` has no layout {framework!r}. It has {', '.join(sorted(layouts))}")
    if layer == "rotary" and not sizes:
        raise Misfit("`rotary` needs heads=N or head_dim=N")
    return [_with_sizes(layer, text, sizes) for text in layouts[framework]]


def from_torch(layer: str, framework: str, sizes: dict[str, int]) -> list[str]:
    """The steps whose inverse takes this layer from PyTorch's layout to `framework`'s."""
    steps = to_torch(layer, framework, ({"multiplier": 1} if layer == "depthwise" else {}) | sizes)
    # MegEngine loads a norm's vectors flat, whichever way it saved them.
    return [] if layer == "norm" else steps
