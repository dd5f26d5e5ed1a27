"""A stored graph as tables and as Graphviz DOT."""

from collections.abc import Sequence

from checkpoint_hub.explore.report import Report, Table
from checkpoint_hub.explore.text import shortened
from checkpoint_hub.model.info import Graph, shape_text
from checkpoint_hub.model.text import counted, printable


def _joined(items: Sequence[int | str]) -> str:
    return shortened(", ".join(f"%{item}" if isinstance(item, int) else item for item in items), 60)


def interface_tables(graphs: Sequence[Graph]) -> list[Table]:
    """The inputs and outputs of all `graphs`."""
    numbered = [(at if len(graphs) > 1 else "", graph) for at, graph in enumerate(graphs)]
    inputs = [(at, info.name, info.dtype, shape_text(info.shape)) for at, graph in numbered for info in graph.inputs]
    outputs = [(at, out.name, _joined([out.id]), out.alias_of or "") for at, graph in numbered for out in graph.outputs]
    return [
        Table("graph inputs", ("graph", "input", "dtype", "shape"), inputs, len(inputs)),
        Table("graph outputs", ("graph", "output", "variable", "alias of"), outputs, len(outputs)),
    ]


def _label(*lines: str) -> str:
    """Graphviz gives a meaning to backslashes and to entities even inside quotes."""
    special = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(shortened(line, 60)).translate(special) for line in lines if line) + '"'


class GraphView(Report):
    _text_rows = 200
    _html_rows = 500

    def __init__(self, graph: Graph, position: int = 0) -> None:
        self.graph, self._position = graph, position

    def _title(self) -> str:
        return f"graph {self._position}"

    def _facts(self) -> list[str]:
        settings = (f"{key}={shortened(value, 40)}" for key, value in self.graph.metadata.items())
        return [counted(len(self.graph.operators), "operator"), *settings]

    def _tables(self) -> list[Table]:
        operators = self.graph.operators
        rows = (
            (at, op.type, shortened(op.name, 40), _joined(op.inputs), _joined(op.outputs), _joined(op.tensors))
            for at, op in enumerate(operators)
        )
        header = ("#", "operator", "name", "inputs", "outputs", "tensors")
        return [*interface_tables([self.graph]), Table("operators", header, rows, len(operators), right=["#"])]

    def dot(self) -> str:
        """The graph in Graphviz's language. Nodes have made-up ids, so a file's names are only ever labels."""
        graph = self.graph
        lines = ['node [shape=box, style="rounded,filled", color="#8a94a3", fontname="Helvetica", fontsize=11]']
        lines += ['edge [color="#8a94a3", arrowsize=0.7]']
        makers: dict[int | str, str] = {}
        for at, info in enumerate(graph.inputs):
            label = _label(info.name, f"{info.dtype} {shape_text(info.shape)}")
            lines.append(f'in{at} [label={label}, fillcolor="#d3f0e5"]')
            makers[info.name] = f"in{at}"
        # MegEngine's inputs are operators too, in the same order, and nothing else ties the two together.
        feeds = [at for at, op in enumerate(graph.operators) if op.type == "Host2DeviceCopy"]
        if len(feeds) == len(graph.inputs):
            lines += [f"in{position} -> op{at}" for position, at in enumerate(feeds)]
        for at, op in enumerate(graph.operators):
            fill = "#dce9fc" if op.inputs else "#f0f1f3"
            more = [f"and {len(op.tensors) - 4:,} more"] * (len(op.tensors) > 4)
            lines.append(f'op{at} [label={_label(op.type, op.name, *op.tensors[:4], *more)}, fillcolor="{fill}"]')
            makers |= {variable: f"op{at}" for variable in op.outputs if variable != ""}
        for at, op in enumerate(graph.operators):
            lines += [f"{makers[variable]} -> op{at}" for variable in op.inputs if variable in makers]
        for at, output in enumerate(graph.outputs):
            lines.append(f'out{at} [label={_label(output.name)}, fillcolor="#fbe7c6"]')
            if output.id in makers:
                lines.append(f"{makers[output.id]} -> out{at}")
        return f"digraph graph{self._position} {{\n" + "".join(f"  {line};\n" for line in lines) + "}\n"
