"""Rule files that ship with the package. `$name` in one is a size that the caller gives."""

import re
from collections.abc import Mapping
from importlib.resources import files
from string import Template

from checkpoint_hub.porting.errors import RuleError

NAMES = ("tf-bert", "tf-gpt2", "meta-llama")


def named(spelled: str) -> tuple[str, dict[str, int]] | None:
    """The preset and sizes in `meta-llama:head_dim=128`."""
    name, _, settings = spelled.partition(":")
    sizes = {key: int(size) for key, size in re.findall(r"(\w+)=([0-9]{1,9})\b", settings)}
    return (name, sizes) if name in NAMES else None


def text(name: str, sizes: Mapping[str, int]) -> str:
    if name not in NAMES:
        raise RuleError(f"There is no preset {name!r}. Choose from {', '.join(NAMES)}.")
    template = Template(files(__name__).joinpath(f"{name}.rules").read_text(encoding="utf-8"))
    needed = template.get_identifiers()
    if set(sizes) != set(needed):
        usage = name + "".join(f":{size}=N" for size in needed)
        takes = f"needs {', '.join(needed)}, which the weights do not reveal" if needed else "takes no sizes"
        raise RuleError(f"The preset {name} {takes}. Write it as {usage!r}.")
    return template.substitute(sizes)
