"""All that a backend needs. docs/backends.md shows how to write one."""

from checkpoint_hub.formats._common.cursor import Cursor
from checkpoint_hub.formats.backend import Backend, Context
from checkpoint_hub.formats.registry import register
from checkpoint_hub.model.catalog import Catalog
from checkpoint_hub.model.locations import Assembled, Decoded, Deferred, Location, Record, Strided, assemble, raw_bytes

__all__ = [
    "Assembled", "Backend", "Catalog", "Context", "Cursor", "Decoded", "Deferred", "Location", "Record", "Strided",
    "assemble", "raw_bytes", "register",
]  # fmt: skip
