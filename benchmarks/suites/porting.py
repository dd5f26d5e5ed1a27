"""Porting: the cost of transposing on the way, and of suggesting rules."""

from collections.abc import Iterator

from benchmarks import data
from benchmarks.harness import OURS, Case, Contender

_FOLDER = """
import os, shutil
shutil.rmtree(folder := {folder!r}, ignore_errors=True); os.makedirs(folder); os.sync()
source, path = {source!r}, os.path.join(folder, "out.safetensors")
rules = "{{name}} => {{name}} | T"
"""
_MODELS = """
source, target = {}, {}
for at in range(125):
    for old, new, shape in (("attention/query", "attn.q_proj", (64, 64)), ("attention/key", "attn.k_proj", (64, 64)), ("attention/value", "attn.v_proj", (64, 64)), ("attention/output", "attn.proj", (64, 64)), ("intermediate", "mlp.fc1", (64, 256)), ("output", "mlp.fc2", (256, 64)), ("attention/LayerNorm", "norm1", (64,)), ("output/LayerNorm", "norm2", (64,))):
        for leaf, name, size in zip(("kernel", "bias") if shape[1:] else ("gamma", "beta"), ("weight", "bias"), (shape, shape[-1:])):
            source[f"encoder/layer_{at}/{old}/{leaf}"] = np.zeros(size, np.float32)
            target[f"blocks.{at}.{new}.{name}"] = size[::-1]
"""


def cases() -> Iterator[Case]:
    source = str(data.checkpoint("large", "model.safetensors"))
    setup = OURS + _FOLDER.format(folder=str(data.scratch("ported")), source=source)
    yield Case(
        "Convert 1.3 GB with every matrix transposed",
        Contender("port and save", "ch.save(ch.port(source, rules), path)", setup),
        [Contender("our plain convert", "ch.convert(source, path)", setup, target=0.5)],
    )
    timed = "rules = ch.suggest(source, target); note = f'{len(rules)} rules'"
    yield Case("Suggest rules for 2,000 tensors", Contender("suggest", timed, OURS + _MODELS), recycle=1 << 20)
