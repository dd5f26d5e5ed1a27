"""Every failure that a file or a store can cause."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

from checkpoint_hub.model.text import printable

GET_A_FRESH_COPY = "Download or save the checkpoint again."


class CheckpointError(Exception):
    """The base of every error in this package."""


class CorruptCheckpointError(CheckpointError, ValueError):
    """The file is cut short or contradicts itself."""


class ChecksumError(CorruptCheckpointError):
    """Stored bytes do not match their checksum."""


class UnknownFormatError(CheckpointError, ValueError):
    """The file is no checkpoint that a backend recognises."""


class UnsupportedFormatError(UnknownFormatError):
    """The format, or this version of it, is known but not read."""


class UnsupportedTensorError(CheckpointError, ValueError):
    """One entry has no array, or does not fit where it is going."""


class AmbiguousCheckpointError(CheckpointError, ValueError):
    """A folder or archive holds several checkpoints."""


class UnsafePathError(CheckpointError, ValueError):
    """A file names another outside its own folder."""


class LimitError(CheckpointError, ValueError):
    """The file asks for more than `Limits` allows."""


class OptionError(CheckpointError, ValueError):
    """An argument is not valid, or does not fit this file."""


class ClosedError(CheckpointError, ValueError):
    """The checkpoint was used after `close()`."""


class MissingDependencyError(CheckpointError, ImportError):
    """An optional package is needed."""


class StorageError(CheckpointError, OSError):
    """A disk or a server failed."""


class CheckpointNotFoundError(StorageError, FileNotFoundError):
    """The checkpoint, or one of its files, does not exist."""


class AccessDeniedError(StorageError, PermissionError):
    """The store refuses access (HTTP 403)."""


class AuthenticationError(AccessDeniedError):
    """The store wants credentials, or rejects those given (HTTP 401)."""


class CheckpointChangedError(StorageError):
    """A file changed after it was opened."""


class TensorNotFoundError(CheckpointError, KeyError):
    """No tensor has this name, or none matches this selection."""

    def __str__(self) -> str:
        # KeyError would print the repr of the message.
        return str(self.args[0])


def corrupt(file: str, cause: str) -> CorruptCheckpointError:
    return CorruptCheckpointError(f"{file} is damaged: {cause}. {GET_A_FRESH_COPY}")


def changed(file: str) -> CheckpointChangedError:
    return CheckpointChangedError(f"{file} changed after it was opened. Open it again to read the new version.")


def closed(file: str) -> ClosedError:
    return ClosedError(f"{file} is closed. Read inside the `with` block, or open it again.")


def no_such_tensor(file: str, name: object, names: Iterable[str]) -> TensorNotFoundError:
    return TensorNotFoundError(f"{file} has no tensor {name!r}. {_hint(str(name), names)}")


def _hint(name: str, names: Iterable[str]) -> str:
    from difflib import get_close_matches
    from heapq import nlargest

    # difflib is slow, so only the names that share most three-letter runs with this one reach it.
    runs = {name[at : at + 3] for at in range(min(len(name), 64))}
    near = nlargest(200, names, key=lambda other: (sum(run in other for run in runs), -len(other)))
    matches = get_close_matches(name, near) or [other for other in near if name and name in other][:3]
    return f"Did you mean {' or '.join(map(repr, matches))}?" if matches else "List the checkpoint to see its names."


def from_os_error(file: str, error: OSError) -> StorageError:
    """The typed form of an operating system's complaint about `file`."""
    if isinstance(error, StorageError):
        return error
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return CheckpointNotFoundError(f"{file} does not exist. Check the path.")
    if isinstance(error, PermissionError):
        return AccessDeniedError(f"Access to {file} is denied. Check its permissions and your credentials.")
    return StorageError(f"{file}: {error.strerror or type(error).__name__}. Check the disk or store, and try again.")


@contextmanager
def os_errors(file: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise from_os_error(file, error) from None


@contextmanager
def parsing(file: str, what: str) -> Iterator[None]:
    """Damage can make a parser fail in any way; all of them mean the same to the caller."""
    try:
        yield
    except CheckpointError:
        raise
    except Exception as error:
        detail = printable(str(error)[:200]) or type(error).__name__
        raise corrupt(file, f"{what} cannot be decoded ({detail})") from error


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingDependencyError(
            f"{purpose} needs {module}, from checkpoint-hub's '{extra}' extra. Install it: pip install {module}"
        ) from error
