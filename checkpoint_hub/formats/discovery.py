"""From a path, which may be a file, a prefix, a folder or an archive, to the one file that lists the checkpoint."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from checkpoint_hub.formats import registry
from checkpoint_hub.formats.backend import Backend, Context, Scope
from checkpoint_hub.model.errors import (
    AccessDeniedError,
    AmbiguousCheckpointError,
    CheckpointError,
    CheckpointNotFoundError,
    UnknownFormatError,
)
from checkpoint_hub.model.text import some
from checkpoint_hub.storage.parallel import run_all

_DATA_SHARD = re.compile(r"(.*)\.data-\d{5,}-of-\d{5,}")
_NUMBERED_SHARD = re.compile(r"(.*)-(\d{5}|\?{5})-of-(\d{5})(\.gguf)?")
_INDEXED_SHARD = re.compile(r"-\d{5}-of-(\d{5})\.\w+$")
_STATE_FILE = "checkpoint"
_STATE_TEXT = re.compile(rb"^(\xef\xbb\xbf)?\s*model_checkpoint_path\s*:", re.MULTILINE)
_SAVED_MODEL = "variables/variables.index"
#: One for all ranks, or the first of one for each.
_DISTRIBUTED_INDEXES = (".metadata", "__0.metadata")
_SECOND_RANKS_SAFETENSORS = re.compile(r"shard-00002-model-\d{5}-of-\d{5}\.safetensors")
#: What to try in a folder that the server will not list.
_USUAL_NAMES = (
    _STATE_FILE, _SAVED_MODEL, *_DISTRIBUTED_INDEXES, "model.safetensors.index.json", "pytorch_model.bin.index.json",
    "model.safetensors", "pytorch_model.bin",
)  # fmt: skip
_ORBAX = {"_METADATA", "_CHECKPOINT_METADATA", "manifest.ocdbt"}
_MOST_FILES, _DEEPEST_FOLDER, _DEEPEST_ARCHIVE = 5000, 32, 3
#: Stores that hide what exists answer "denied" for a file that does not.
_ABSENT = (CheckpointNotFoundError, AccessDeniedError)


class Found(NamedTuple):
    file: Context
    backend: Backend
    #: The outermost archive that holds the file, if any.
    archive: Context | None = None


class Finder:
    def __init__(self, scope: Scope, backend: Backend | None = None, depth: int = 0) -> None:
        self._scope, self._forced, self._depth = scope, backend, depth

    def find(self, path: str) -> Found:
        if shard := _DATA_SHARD.fullmatch(path):
            if index := self._existing(shard[1] + ".index"):
                return self._open(index)
            file = self._file(path)
            if file.head and not registry.recognise(file):
                advice = "Put the .index file beside it."
                raise CheckpointNotFoundError(f"{file.name} is a TensorFlow data shard, which has no names. {advice}")
        file = self._file(path)
        if path.endswith(".distcp"):
            indexes = (self._existing(posixpath.join(posixpath.dirname(path), name)) for name in _DISTRIBUTED_INDEXES)
            if index := next(filter(None, indexes), None):
                return self._open(index)
        try:
            failure: CheckpointError | None = registry.unrecognised(file) if registry.is_web_page(file) else None
        except _ABSENT as error:
            failure = error
        if failure is None:
            return self._open(file)
        found = self._as_prefix(path) or self._as_folder(file, failure)
        if found is None:
            raise failure
        return found

    def _file(self, path: str) -> Context:
        return Context(self._scope.folder.blob(path), path, self._scope)

    def _existing(self, path: str) -> Context | None:
        file = self._file(path)
        with suppress(*_ABSENT):
            return None if registry.is_web_page(file) else file
        return None

    def _open(self, file: Context) -> Found:
        if b"\0" not in file.head and _STATE_TEXT.search(file.head[:4096]):
            return self._follow_state(file)
        # torch's are many zips end to end. Paddle gives the same suffix to plain pickles.
        if file.path.endswith(".distcp") and file.head.startswith(b"PK"):
            cause = f"{file.name} holds chunks of a distributed checkpoint, without their names and places"
            raise CheckpointNotFoundError(f"{cause}. Put the .metadata file beside it: copies often miss hidden files.")
        backend = registry.recognise(file)
        if backend is None and (refusal := registry.refusal(file)):
            raise refusal
        if backend is None and (found := self._unpack(file)):
            return found
        if backend is None and posixpath.basename(file.path) in ("saved_model.pb", "saved_model.pbtxt"):
            return self.find(posixpath.join(posixpath.dirname(file.path), _SAVED_MODEL))
        if backend := self._forced or backend:
            return Found(file, backend)
        raise registry.unrecognised(file)

    def _unpack(self, file: Context) -> Found | None:
        from checkpoint_hub.storage import archives

        access = self._scope.access
        if self._depth >= _DEEPEST_ARCHIVE:
            return None
        if archives.is_gzip(file.head):
            inner = Context(archives.gunzipped(file.blob, access), file.path.removesuffix(".gz"), self._scope)
            return Finder(self._scope, self._forced, self._depth + 1)._open(inner)._replace(archive=file)
        if file.head.startswith(b"PK\3\4"):
            folder = archives.zip_folder(file.zip, access)
        elif archives.is_tar(file.head):
            folder = archives.tar_folder(file.blob, access)
        else:
            return None
        finder = Finder(replace(self._scope, folder=folder, files={}), self._forced, self._depth + 1)
        return finder._only(finder._search("", [0]), file.name, "zip://MEMBER::URL (or tar://)")._replace(archive=file)

    def _follow_state(self, state: Context) -> Found:
        from checkpoint_hub.formats.tensorflow.state import current_prefixes

        folder, prefixes = posixpath.dirname(state.path), current_prefixes(state)
        for prefix in prefixes:
            path = posixpath.join(folder, prefix)
            if found := self._as_prefix(path):
                return found
            if (file := self._existing(path)) and (backend := registry.recognise(file)):
                return Found(file, backend)
        advice = "Open one of the folder's checkpoints by its own name."
        raise CheckpointNotFoundError(f"{state.name} points at {prefixes[-1]!r}, which is not in its folder. {advice}")

    def _as_prefix(self, path: str) -> Found | None:
        if not path:
            return None
        if (shard := _NUMBERED_SHARD.fullmatch(path)) and shard[2] == "?????":
            file = self._existing(f"{shard[1]}-00000-of-{shard[3]}")
        else:
            file = self._existing(path + ".index") or self._existing(path + ".index.json")
        return self._open(file) if file else None

    def _as_folder(self, place: Context, failure: CheckpointError) -> Found | None:
        folder, path = self._scope.folder, place.path
        listed = folder.entries(path)
        if listed is None:
            usual = run_all(
                self._existing, [posixpath.join(path, usual) for usual in _USUAL_NAMES], folder.profile.streams
            )
            for file in filter(None, usual):
                with suppress(UnknownFormatError):
                    return self._open(file)
            return self._as_v1_prefix(path) if isinstance(failure, CheckpointNotFoundError) else None
        for preferred in folder.preferred:
            parent, base = posixpath.split(posixpath.join(path, preferred))
            if base in (folder.entries(parent) or ()):
                return self._open(self._file(posixpath.join(parent, base)))
        # Any web page has links; only a folder's listing leads to checkpoints.
        if isinstance(failure, UnknownFormatError) and not re.search(
            rb"(?i)index of|directory listing|<pre>", place.head
        ):
            return None
        return self._only(self._search(path, [0], listed), place.name, "its own path")

    def _as_v1_prefix(self, path: str) -> Found | None:
        parent, base = posixpath.split(path)
        first = [
            name
            for name in self._scope.folder.entries(parent) or ()
            if re.fullmatch(re.escape(base) + r"-0{5}-of-\d{5}", name)
        ]
        return self._open(self._file(posixpath.join(parent, first[0]))) if len(first) == 1 else None

    def _only(self, found: Sequence[Found | CheckpointError], name: str, how: str) -> Found:
        readable = [item for item in found if isinstance(item, Found)]
        if len(readable) > 1:
            paths = [(item.archive or item.file).path for item in readable]
            raise AmbiguousCheckpointError(
                f"{name} holds {len(paths)} checkpoints: {some(paths, 20)}. Open one by {how}."
            )
        # A damaged or unreadable neighbour may be the one that the caller means.
        for item in found:
            if isinstance(item, CheckpointError):
                raise item
        if not readable:
            raise UnknownFormatError(f"{name} holds no checkpoint in a known format. Check that it is the right one.")
        return readable[0]

    def _search(self, path: str, seen: list[int], listed: list[str] | None = None) -> list[Found | CheckpointError]:
        """Every checkpoint in or below a folder. A state file or an index speaks for its whole folder."""
        folder = self._scope.folder
        names = [
            name for name in listed or folder.entries(path) or () if not name.startswith(("._", "__MACOSX/", ".git/"))
        ]
        seen[0] += len(names)
        if seen[0] > _MOST_FILES or path.count("/") > _DEEPEST_FOLDER:
            advice = "Open the checkpoint by its own path."
            raise AmbiguousCheckpointError(f"{folder.blob(path).name} has too many files to search. {advice}")
        if _ORBAX & set(names):
            advice = "Restore it with Orbax, then save it with flax.serialization or as safetensors."
            return [self._file(path).unsupported("an Orbax checkpoint", advice)]
        # transformers keeps the same weights behind both of its indexes.
        twin = "pytorch_model.bin.index.json" if "model.safetensors.index.json" in names else None
        indexes = [name for name in names if name.endswith((".index.json", ".weights.json")) and name != twin]
        has_chunks = any(name.endswith(".distcp") for name in names)
        choosers = (
            [_STATE_FILE] * (_STATE_FILE in names),
            # A server's listing may leave out hidden files.
            *([name] * has_chunks for name in _DISTRIBUTED_INDEXES),
            indexes,
        )
        for chosen in (*choosers, [_SAVED_MODEL] * ("variables/" in names)):
            if found := self._among(path, chosen):
                return found
        if any(map(_SECOND_RANKS_SAFETENSORS.fullmatch, names)):
            advice = "Join them with torch.distributed.checkpoint's consolidate_safetensors_files."
            return [self._file(path).unsupported("a folder of each rank's part of each tensor", advice)]
        found = self._among(path, list(_first_shards(name for name in names if not name.endswith("/"))))
        for name in names:
            if name.endswith("/"):
                found += self._search(posixpath.join(path, name[:-1]), seen)
        return found

    def _among(self, path: str, names: list[str]) -> list[Found | CheckpointError]:
        def examine(name: str) -> Found | CheckpointError | None:
            file = self._existing(posixpath.join(path, name))
            try:
                return _whole(self._open(file)) if file and name != "saved_model.pb" else None
            except UnknownFormatError as error:
                return error if file and registry.refusal(file) else None
            except CheckpointError as error:
                return error

        return [item for item in run_all(examine, names, self._scope.folder.profile.streams) if item]


def _whole(found: Found) -> Found:
    """A shard that has lost its index must not pass for its folder's checkpoint."""
    shard = _INDEXED_SHARD.search(found.file.path)
    if shard and int(shard[1]) > 1 and found.backend.name not in ("gguf", "tf-bundle"):
        advice = (
            "Put the *.index.json file beside it and check that it is plain JSON, or open the shard by its own name."
        )
        raise CheckpointNotFoundError(
            f"{found.file.name} is one of {int(shard[1])} shards, with no index that can be read. {advice}"
        )
    return found


def _first_shards(names: Iterator[str]) -> Iterator[str]:
    """Leave out the files that only continue another."""
    sets = set()
    for name in names:
        shard = _NUMBERED_SHARD.fullmatch(name)
        if not _DATA_SHARD.fullmatch(name) and not (shard and shard.group(1, 3) in sets):
            sets.add(shard and shard.group(1, 3))
            yield name
