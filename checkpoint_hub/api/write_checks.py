"""Deciding, before a byte is written, what goes into the target."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from checkpoint_hub.engine.contents import Contents
from checkpoint_hub.engine.source import TensorSource, batched
from checkpoint_hub.formats.writers import JSON_INDEX, Writer
from checkpoint_hub.model.catalog import Details
from checkpoint_hub.model.dtypes import is_floating
from checkpoint_hub.model.errors import OptionError, UnsupportedTensorError
from checkpoint_hub.model.info import TensorInfo
from checkpoint_hub.model.text import counted

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_MOST_SHOWN = 8
_LEAVE_OUT = "leave it out with exclude= (--exclude), or choose another format"


class UnwritableTensorsError(UnsupportedTensorError):
    """The target cannot hold some tensors. Nothing was written."""

    #: For all of them, also those that the message leaves out: why, and the way out.
    reasons: dict[str, str]


def _is_text(name: str) -> bool:
    return name.isascii() or not re.search("[\ud800-\udfff]", name)


def _misfit(info: TensorInfo, writer: Writer) -> str | None:
    if not writer.dtype_fits(info):
        cast = "Cast it with dtype= (--dtype)" if is_floating(info.dtype) else "Cast it yourself"
        return f"the format has no {info.dtype}. {cast}, {_LEAVE_OUT}"
    if info.quantization and not writer.keeps_scale(info):
        return (
            "its quantisation scales would be dropped. Write real values with dequantize=True (--dequantize), "
            "or the bare integers with drop_scales=True (--drop-scales)"
        )
    reason = writer.objection(info) if _is_text(info.name) else "its name is not UTF-8"
    return reason and f"{reason}. Change it with port(), {_LEAVE_OUT}"


def checked_infos(source: TensorSource, writer: Writer, drop_scales: bool, target: str) -> list[TensorInfo]:
    """The tensors as they will be stored. Raises, naming them, if any cannot be."""
    infos: dict[str, TensorInfo] = {}
    misfits = {}
    for name in source.names():
        info = source.info(name)
        if drop_scales and info.quantization and not writer.keeps_scale(info):
            info = replace(info, quantization=None)
        if info.tied_to is not None:
            # Writers take an empty `tied_to` for none, so a tensor with an empty name owns no other.
            owner = infos.get(info.tied_to) if writer.keeps_ties and info.tied_to else None
            if owner is None or replace(info, name=owner.name, tied_to=None) != owner:
                info = replace(info, tied_to=None)
        if reason := _misfit(info, writer):
            misfits[name] = reason
        infos[name] = info
    if misfits:
        more = [f"  and {len(misfits) - _MOST_SHOWN:,} more."] * (len(misfits) > _MOST_SHOWN)
        heading = f"{target} cannot hold {counted(len(misfits), 'tensor')} of {source.details.name}:"
        lines = [f"  {name!r}: {reason}." for name, reason in islice(misfits.items(), _MOST_SHOWN)]
        error = UnwritableTensorsError("\n".join([heading, *lines, *more]))
        error.reasons = misfits
        raise error
    return list(infos.values())


def own_metadata(details: Details) -> dict[str, Any]:
    if details.files and details.files[0].endswith(JSON_INDEX):
        # It describes the old shards, and a new index works it out again.
        return {key: value for key, value in details.metadata.items() if key != "total_size"}
    return details.metadata


def shard_size(given: int | float | str) -> int:
    """Bytes, from a number or from text such as "5GB" or "512MiB"."""
    size = given if isinstance(given, int | float) else 0
    if isinstance(given, str) and (found := _SIZE.fullmatch(given)):
        size = float(found[1]) * (1024 if found[3] else 1000) ** " kmgt".index((found[2] or " ").lower())
    if not 1 <= size < 1 << 63:
        raise OptionError(f"max_shard_size={given!r} is no size. Give a number of bytes, or text such as '5GB'.")
    return int(size)


def shards_of(contents: Contents, most: int | None) -> Iterator[Contents]:
    """At least one. A tensor is never split, and tied ones stay together."""
    if most is None or not contents.infos:
        yield contents
        return
    groups: dict[str, list[TensorInfo]] = {}
    for info in contents.infos:
        groups.setdefault(info.tied_to or info.name, []).append(info)
    for shard, batch in enumerate(batched(groups.values(), lambda group: group[0].nbytes, most)):
        yield replace(contents, infos=[info for group in batch for info in group], shard=shard)
