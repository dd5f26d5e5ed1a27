"""Names as words and numbers, and what the usual words mean."""

import re
from functools import lru_cache
from typing import NamedTuple


class Part(NamedTuple):
    """`layer.3`, `layer_3` and `layer3` are all ("layer", 3)."""

    stem: str
    number: int = -1


Path = tuple[Part, ...]

_SYNONYMS = {
    "query": "q query queries wq",
    "key": "k key keys wk",
    "value": "v value values wv",
    "cross": "cross crossattention crossattn xattn",
    "attention": "attn attention att mha mhsa msa sa selfattention selfattn attentions",
    "mlp": "mlp ffn ff ffw feedforward intermediate",
    "gate": "gate gating",
    "backward": "backward reverse bw bwd",
    "shortcut": "shortcut downsample downsampling skip residual",
    "position": "pos position positions positional wpe",
    "segment": "type segment segments",
    "word": "word words tok wte vocab",
    "class": "cls class",
    "embedding": "embed embeds embedding embeddings emb embd embedder wte wpe shared stem",
    "relative": "relative rel",
    "rotary": "rope rotary freqs freq",
    "vision": "vision visual image img",
    "text": "text txt language",
    "encoder": "encoder enc encoders",
    "decoder": "decoder dec decoders",
    "pooler": "pooler pooled",
    "head": "head heads classifier logits predictions lm top",
    "depthwise": "depthwise dw dwconv",
    "widen": "expand expansion",
    "narrow": "reduce reduction project pwl",
    "pointwise": "pointwise pw pwconv",
    "transposed": "transpose transposed deconv upconv convtranspose tconv convt",
    "excite": "se squeeze excite excitation",
    "scale": "ls gamma lambda layerscale",
    "mean": "mu mean",
    "spread": "var logvar variance sigma std logstd",
    "expert": "expert experts",
    "down": "down downs",
    "middle": "mid middle bottleneck",
    "up": "up ups",
    "before": "pre preact before input in first initial",
    "after": "post after final last f",
    "output": "o wo out output outputs",
}
#: In order of how far each can be trusted to tell layers apart.
CONCEPTS = ["expand", "contract", *_SYNONYMS]
_MEANINGS: dict[str, set[str]] = {}
for _concept, _words in _SYNONYMS.items():
    for _word in _words.split():
        _MEANINGS.setdefault(_word, set()).add(_concept)

#: No layer is two of these.
EXCLUSIVE = [
    {"query", "key", "value", "output"},
    {"gate", "expand", "contract"},
    {"attention", "mlp", "pooler"},
    {"position", "segment", "word"},
    {"vision", "text"},
    {"pooler", "head"},
    {"embedding", "after"},
]
#: These name a layer's type, which says nothing of which layer it is.
GENERIC = frozenset(
    re.findall(
        r"\w+",
        """layer layers block blocks model module net dense linear fc proj projection conv convolution norm ln bn
        normalization layernorm batch group rms lstm gru rnn simple cell bidirectional sequential functional time
        distributed with weights vars variables operations params state dict einsum separable l h""",
    )
)
#: The words of the names that Keras and TensorFlow give layers of their own accord.
MADE_UP = GENERIC | {
    "embedding",
    "depthwise",
    "transpose",
    "attention",
    "query",
    "key",
    "value",
    "output",
    "forward",
    "backward",
    "inner",
}
_PHRASES = {
    r"feed_?forward|dense_(relu|gated_act|act)_dense": "ffn",
    r"(encoder|enc_dec|encoder_decoder|src|memory)_att(ention|n)": "cross_attn",
    r"^multihead_attn$": "cross_attn",
    r"multi_?head_?(dot_product_)?": "",
    r"layer_scale": "layerscale",
    r"h_to_4_?h": "up_proj",
    r"4_?h_to_h": "down_proj",
    r"(conv|norm|normalization|bn|transpose)_?[123]_?d(?![a-z])": r"\1",
    r"\d+x\d+": lambda found: "_" + "".join(chr(ord("a") + int(c)) if c != "x" else c for c in found[0]) + "_",
}
_CAMEL = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_PIECE = re.compile(r"([^0-9]*)([0-9]{0,9})(?:(?<=[0-9])([a-z])(?![a-z]))?")
_SEPARATOR = re.compile(r"[./:]+")


@lru_cache(maxsize=1 << 14)
def _parts(component: str) -> Path:
    text = re.sub(r"[\W_]+", "_", _CAMEL.sub("_", component).lower()).strip("_")
    for phrase, plain in _PHRASES.items():
        text = re.sub(phrase, plain, text)  # type: ignore[call-overload]
    parts = []
    for stem, digits, letter in _PIECE.findall(text):
        if stem.strip("_") or digits:
            parts.append(Part(stem.strip("_"), int(digits or -1)))
        if letter:  # As in block2a, block2b.
            parts.append(Part("", ord(letter) - ord("a")))
    return tuple(parts)


def path_of(name: str) -> Path:
    path: list[Part] = []
    for part in (part for component in _SEPARATOR.split(name) for part in _parts(component)):
        if not part.stem and path and path[-1].number < 0:
            path[-1] = Part(path[-1].stem, part.number)
        else:
            path.append(part)
    return tuple(path)


def words_of(path: Path) -> frozenset[str]:
    return frozenset(word for part in path for word in part.stem.split("_") if word)


@lru_cache(maxsize=1 << 14)
def meanings(stem: str) -> frozenset[str]:
    return frozenset(concept for word in stem.split("_") for concept in _MEANINGS.get(word, ()))


def concepts_of(path: Path) -> set[str]:
    concepts = {concept for part in path for concept in meanings(part.stem)}
    last = path[-1] if path else Part("")
    words = set(last.stem.split("_"))
    if "mlp" in concepts or words & {"proj", "dense", "linear"}:
        # In an MLP, up and down are widths. Elsewhere they are the halves of a U-Net.
        if last == ("wi", 0):
            concepts.add("gate")
        elif words & {"up", "wi"}:
            concepts = concepts - {"up"} | {"expand"}
        elif "down" in words or ("wo" in words and "attention" not in concepts):
            concepts = concepts - {"down", "output"} | {"contract"}
    if concepts & {"query", "key", "value"}:
        concepts = concepts - {"output", "before"} | {"attention"}
    if words & {"token", "tokens"} and concepts.isdisjoint({"segment", "class"}) and "embedding" in concepts:
        concepts.add("word")
    return concepts
