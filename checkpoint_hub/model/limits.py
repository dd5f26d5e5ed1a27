"""How much a file may ask for. A file of 1.5 kB can declare a tensor of 4 TB."""

from dataclasses import dataclass

from checkpoint_hub.model.errors import LimitError


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Each default lies above real use. docs/safety.md says what each one counts."""

    max_index_bytes: int = 1 << 30
    max_tensors: int = 5_000_000
    max_rank: int = 32
    max_depth: int = 200
    max_name_length: int = 8192
    max_expansion: int = 16
    max_expanded_bytes: int = 2 << 30
    max_unpacked_bytes: int = 1 << 40

    def check(self, setting: str, amount: int, file: str, what: str) -> None:
        if amount > getattr(self, setting):
            raise self.exceeded(setting, file, f"{what} is {amount:,}")

    def check_expansion(self, produced: int, stored: int, file: str, what: str) -> None:
        """Refuse to make far more bytes than the file holds: stride 0, sparse, ties, compression."""
        if produced > stored * self.max_expansion + self.max_expanded_bytes:
            raise self.exceeded("max_expanded_bytes", file, f"{what} would turn {stored:,} bytes into {produced:,}")

    def exceeded(self, setting: str, file: str, finding: str) -> LimitError:
        return LimitError(
            f"{file}: {finding}, past the limit {setting}={getattr(self, setting):,}. "
            f"If you trust the file, pass limits=Limits({setting}=...), or --limit {setting}=... on the command line."
        )
