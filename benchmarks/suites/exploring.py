"""The view, statistics and diff. The peers load with `torch.load` and compute the same figures."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import checkpoint_hub as ch
from benchmarks import data
from benchmarks.harness import OURS, Case, Contender

_TORCH = "import torch, numpy as np"
_TORCH_STATS = """
for x in torch.load({path!r}).values():
    low, high = x.aminmax()
    found = torch.std_mean(x, correction=0), x.count_nonzero(), x.isnan().count_nonzero(), x.isinf().count_nonzero(), x.histc(64, low.item(), high.item())
"""
_NUMPY_STATS = """
for x in torch.load({path!r}).values():
    x = x.numpy()
    low, high = x.min(), x.max()
    found = x.mean(dtype=np.float64), x.std(dtype=np.float64), np.count_nonzero(x == 0), np.count_nonzero(np.isnan(x)), np.count_nonzero(np.isinf(x)), np.histogram(x, 64, (low, high))
"""
_TORCH_DIFF = """
first, second = torch.load({a!r}), torch.load({b!r})
for name, a in first.items():
    a, b = a.reshape(-1), second[name].reshape(-1)
    if not torch.equal(a, b):
        d, norm = b - a, a.norm()
        found = d.abs().max(), d.count_nonzero(), d.norm() / norm, a @ b / norm / b.norm()
"""
_NUMPY_DIFF = """
first, second = torch.load({a!r}), torch.load({b!r})
for name, a in first.items():
    a, b = a.numpy().reshape(-1), second[name].numpy().reshape(-1)
    if differing := np.count_nonzero(a != b):
        d, norm = b - a, np.linalg.norm(a)
        found = np.abs(d).max(), np.linalg.norm(d) / norm, a @ b / norm / np.linalg.norm(b)
"""


def _fine_tuned(base: Path) -> Path:
    """`base` with every value moved a little, which is the most work for a diff."""
    import torch

    path = data.ROOT / "large-tuned.pt"
    if not path.exists():
        torch.manual_seed(0)
        state = {name: value.add_(torch.randn_like(value), alpha=0.01) for name, value in torch.load(base).items()}
        torch.save(state, path.with_suffix(".partial"))
        shutil.move(path.with_suffix(".partial"), path)
    return path


def _peers(in_torch: str, in_numpy: str, **paths: str) -> list[Contender]:
    return [
        Contender("torch.load, then torch", in_torch.format(**paths), _TORCH, target=2),
        Contender("torch.load, then numpy", in_numpy.format(**paths), _TORCH, target=2),
    ]


def cases() -> Iterator[Case]:
    for file in ("model.pt", "model.safetensors"):
        many = str(data.checkpoint("many", file))
        view = Contender(
            "ours", "note = f'{len(ckpt._repr_html_().encode()):,} bytes'", f"{OURS}\nckpt = ch.open({many!r})"
        )
        yield Case(
            f"view of 50,000 tensors, {ch.identify(many)}",
            view,
            [Contender("opening the file", f"ch.open({many!r})", target=0.5)],
            recycle=256 << 20,
        )
    base = data.checkpoint("large", "model.pt")
    a, b = str(base), str(_fine_tuned(base))
    ours = Contender("ours", f"ch.open({a!r}).health()")
    yield Case("statistics of 1.3 GB", ours, _peers(_TORCH_STATS, _NUMPY_STATS, path=a))
    ours = Contender("ours", f"ch.diff({a!r}, {b!r})")
    yield Case("diff of 1.3 GB, every value changed", ours, _peers(_TORCH_DIFF, _NUMPY_DIFF, a=a, b=b), recycle=3 << 30)
