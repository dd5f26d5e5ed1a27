"""The part of `Checkpoint` that is for looking at it. Each view's module loads when it is first asked for."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from checkpoint_hub.engine.views import View
from checkpoint_hub.model.errors import OptionError, TensorNotFoundError
from checkpoint_hub.model.text import byte_size, counted, printable, some

if TYPE_CHECKING:
    from checkpoint_hub.explore.graphs import GraphView
    from checkpoint_hub.explore.health import Health
    from checkpoint_hub.explore.listing import Listing
    from checkpoint_hub.explore.overview import Overview
    from checkpoint_hub.explore.statistics import Stats


class Exploring(View):
    def __repr__(self) -> str:
        from checkpoint_hub.explore.inventory import kinds_of

        details, kinds = self.details, kinds_of(self.source).values()
        contents = f"{counted(len(kinds), 'tensor')}, {byte_size(sum(kind.nbytes for kind in kinds))}"
        return printable(f"<Checkpoint {details.name}: {details.format or 'tensors'}, {contents}>")

    def _repr_html_(self) -> str:
        return self.tree()._repr_html_()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self.tree()))

    def _ipython_key_completions_(self) -> list[str]:
        return list(self.names())

    def tree(self) -> Overview:
        """The view that a notebook shows, from the index alone. Print it, or write its `page()` to a file."""
        from checkpoint_hub.explore.overview import Overview

        return Overview(self.source)

    def subtree(self, path: str) -> Self:
        """A lazy view of the tensors under `path`, such as `encoder.layer.0`, by the rest of their names."""
        from checkpoint_hub.explore.subtree import Subtree

        branch = Subtree(self.source, path)
        if not branch.names():
            tops = list(dict.fromkeys(name.replace("/", ".").partition(".")[0] for name in self.names()))
            advice = (
                "That is a tensor: index with it." if path in self.names() else f"Its names start with {some(tops)}."
            )
            raise TensorNotFoundError(f"{self.details.name} has no tensors under {path!r}. {advice}")
        return type(self)(branch)

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each tensor, from the index alone."""
        from checkpoint_hub.explore.names import WEIGHTS, roles
        from checkpoint_hub.explore.report import data_frame

        columns = ("name", "dtype", "shape", "size", "nbytes", "quantization", "tied_to")
        infos, others = map(self.info, self.names()), roles(self.names())
        rows = ([*(getattr(info, column) for column in columns), others.get(info.name, WEIGHTS)] for info in infos)
        return data_frame([*columns, "role"], rows)

    def stats(self, name: str) -> Stats:
        """One tensor's statistics, histogram and heat map. It is streamed, and summed in float64."""
        from checkpoint_hub.explore.statistics import tensor_stats

        return tensor_stats(self.source, name)

    def health(self) -> Health:
        """Every tensor's statistics, in one streamed pass, with NaN, Inf, all-zero and outlying tensors first."""
        from checkpoint_hub.explore.health import Health

        return Health(self.source)

    def graph(self, position: int = 0) -> GraphView:
        """One of `graphs` as an operator table, with `dot()` for Graphviz."""
        from checkpoint_hub.explore.graphs import GraphView

        details, graphs = self.details, self.details.graphs()
        if not graphs:
            raise OptionError(f"{details.name} ({details.format}) has no graph. List it to see its tensors.")
        if not 0 <= position < len(graphs):
            raise OptionError(f"{details.name} has no graph {position}. Choose from 0 to {len(graphs) - 1}.")
        return GraphView(graphs[position], position)

    def listing(self) -> Listing:
        """A scripted model's `code`, each line beside the Python that it came from."""
        from checkpoint_hub.explore.listing import Listing

        details = self.details
        if not details.code():
            raise OptionError(f"{details.name} ({details.format}) has no code. List it to see its tensors.")
        return Listing(details)
