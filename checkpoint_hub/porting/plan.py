"""Matching rules against a source's headers, and finding every problem before a tensor is read."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from checkpoint_hub.engine.source import TensorSource
from checkpoint_hub.model.info import TensorInfo
from checkpoint_hub.model.limits import Limits
from checkpoint_hub.porting.errors import Misfit, PortError
from checkpoint_hub.porting.patterns import Captures, Template, skeleton
from checkpoint_hub.porting.rule import Case, Rule
from checkpoint_hub.porting.rules import Rules
from checkpoint_hub.porting.steps import Spec, Step, results
from checkpoint_hub.porting.target import Target
from checkpoint_hub.porting.value_steps import Cast

VARIABLE_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
#: Beyond these, for each tensor, the rules are a mistake or an attack.
_TRIES_EACH, _WRITES_EACH, _SPARE = 200, 4, 100_000


@dataclass(frozen=True, eq=False)
class Move:
    """One use of a rule."""

    line: int
    sources: tuple[str, ...]
    targets: tuple[str, ...]
    steps: tuple[Step, ...]
    #: The sources give only their shape.
    zeros: bool = False


@dataclass
class Plan:
    """All by target name, but for `dropped`."""

    infos: dict[str, TensorInfo] = field(default_factory=dict)
    moves: dict[str, Move] = field(default_factory=dict)
    #: Each source that is left out, with the line that says so.
    dropped: dict[str, int] = field(default_factory=dict)
    #: Each target that is left unwritten, with the line that says so.
    unwritten: dict[str, int] = field(default_factory=dict)


class Spellings:
    """Tensors under one kind of name."""

    def __init__(self, tensors: dict[str, str]) -> None:
        self.tensors = tensors

    @cached_property
    def _by_skeleton(self) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for spelling in self.tensors:
            groups[skeleton(spelling)].append(spelling)
        return groups

    def candidates(self, template: Template) -> Sequence[str]:
        if template.is_literal:
            return [text] if (text := template.fill({})) in self.tensors else []
        return list(self.tensors) if template.is_open else self._by_skeleton.get(template.skeleton, [])


class _Planner:
    def __init__(self, source: TensorSource, rules: Rules, target: Target | None, limits: Limits) -> None:
        self.source, self.rules, self.target, self.limits = source, rules, target, limits
        self.plan = Plan()
        self.problems: list[str] = []
        self.consumed: set[str] = set()
        self.used: set[str] = set()
        #: Targets that a rule meant to write, and could not.
        self.failed: set[str] = set()
        self.first_of: dict[object, str] = {}
        self.names = Spellings({name: name for name in source.names()})
        count = len(source.names()) + len(target.infos if target else ())
        self.tries, self.writes = _TRIES_EACH * count + 100 * _SPARE, _WRITES_EACH * count + _SPARE

    @cached_property
    def _routes(self) -> Spellings:
        return Spellings(
            {n.removesuffix(VARIABLE_SUFFIX): n for n in self.source.names() if n.endswith(VARIABLE_SUFFIX)}
        )

    @cached_property
    def _labels(self) -> Spellings:
        labels = self.source.details.labels()
        return Spellings({label: name for name, label in labels.items() if name in self.names.tensors})

    def _matches(self, template: Template, spellings: Spellings) -> list[tuple[str, Captures]]:
        candidates = spellings.candidates(template)
        self.tries -= len(candidates)
        self._check_budget()
        found = ((spelling, template.match(spelling)) for spelling in candidates)
        return [(spellings.tensors[spelling], captures) for spelling, captures in found if captures is not None]

    def _check_budget(self) -> None:
        if min(self.tries, self.writes) < 0:
            raise PortError(self.source.details.name, ["the rules match or write far too many names; use fewer"])

    def _sources(self, case: Case) -> Iterator[tuple[list[str], Captures]]:
        """By name; failing that by TensorFlow's name without its suffix; failing that by label."""
        kinds: list[Callable[[], Spellings]] = [lambda: self.names, lambda: self._routes, lambda: self._labels]
        for spellings in (kind() for kind in kinds):
            if matches := self._matches(case.sources[0], spellings):
                for name, captures in matches:
                    self.tries -= len(case.sources)
                    self._check_budget()
                    others = (template.fill(captures) for template in case.sources[1:])
                    yield [name, *(spellings.tensors.get(other, other) for other in others)], captures
                return

    def apply(self, line: int, rule: Rule) -> None:
        shares, matched, taken = bool(rule.flags & {"tie", "zeros"}), False, False
        for case in rule.cases:
            for sources, captures in self._sources(case):
                if sources[0] in self.consumed and not shares:
                    taken = True
                    continue
                matched = True
                if not shares:
                    self.problems += (
                        f"line {line}, for {sources[0]!r}: it is to be fused with {name!r}, which is taken already "
                        "(to use it again, add `| tie`)"
                        for name in sources[1:]
                        if name in self.consumed and name in self.names.tensors
                    )
                    self.consumed.update(sources)
                if "zeros" not in rule.flags:
                    self.used.update(sources)
                if rule.drops:
                    self.plan.dropped[sources[0]] = line
                    continue
                self.writes -= len(case.targets)
                try:
                    targets = tuple(template.fill(captures, rule.separators) for template in case.targets)
                    self._add(Move(line, tuple(sources), targets, tuple(rule.steps), "zeros" in rule.flags), rule)
                except Misfit as misfit:
                    self.problems.append(f"line {line}, for {sources[0]!r}: {misfit}")
        if not matched and "optional" not in rule.flags:
            why = ", as earlier rules took all that it fits (to use one again, add `| tie`)" if taken else ""
            self.problems.append(f"line {line} matches nothing{why}: {str(rule)[:200]}")

    def _add(self, move: Move, rule: Rule) -> None:
        self.failed.update(move.targets)
        if absent := [name for name in move.sources if name not in self.names.tensors]:
            raise Misfit(f"it is to be fused with {absent[0]!r}, which the source lacks")
        if len(set(move.sources)) < len(move.sources):
            raise Misfit("it is fused with itself")
        infos = [self.source.info(name) for name in move.sources]
        if move.steps and any(info.quantization for info in infos):
            raise Misfit("it is quantised, and steps would part it from its scales; port `source.dequantize()`")
        specs = results(move.steps, [Spec(info.shape, info.dtype) for info in infos])
        owners = tuple(info.tied_to or info.name for info in infos)
        for at, (name, spec) in enumerate(zip(move.targets, specs, strict=True)):
            self.limits.check(
                "max_name_length", len(name), self.rules.name, f"the length of a name on line {move.line}"
            )
            if "optional" in rule.flags and self.target and name not in self.target.infos:
                if not rule.flags & {"tie", "zeros"}:
                    self.plan.dropped |= dict.fromkeys(move.sources, move.line)
            elif earlier := self.plan.moves.get(name):
                self.problems.append(
                    f"target {name!r} is written twice: from {earlier.sources[0]!r} (line {earlier.line}) "
                    f"and from {move.sources[0]!r} (line {move.line})"
                )
            else:
                first = name if move.zeros else self.first_of.setdefault((owners, move.steps, at), name)
                quantization = None if move.zeros else infos[0].quantization
                self.plan.moves[name] = move
                self.plan.infos[name] = TensorInfo(
                    name, spec.dtype, spec.shape, quantization, None if first == name else first
                )

    def excuse(self, line: int, rule: Rule, target: Target, names: Spellings) -> None:
        found = (name for case in rule.cases for name, _ in self._matches(case.sources[0], names))
        left = [name for name in found if name not in self.plan.infos and name not in self.failed]
        if not left and "optional" not in rule.flags:
            self.problems.append(f"line {line} matches nothing that the target still lacks: {str(rule)[:200]}")
        for name in left:
            if "zeros" in rule.flags:
                shape, dtype = target.infos[name].shape, target.infos[name].dtype or "float32"
                casts = [step.dtype for step in rule.steps if isinstance(step, Cast)]
                self.plan.infos[name] = TensorInfo(name, [dtype, *casts][-1], shape)
                self.plan.moves[name] = Move(line, (), (name,), (), zeros=True)
            else:
                self.plan.unwritten[name] = line

    def mismatches(self, target: Target) -> Iterable[str]:
        for name, info in self.plan.infos.items():
            move, wanted = self.plan.moves[name], target.infos.get(name)
            origin = f"line {move.line}, from {' + '.join(map(repr, move.sources[:4]))}"
            if wanted is None:
                yield f"the target has no {name!r} ({origin})"
                continue
            if wanted.shape != info.shape:
                yield f"wrong shape: {name!r} comes out as {info.shape}, but the target has {wanted.shape} ({origin})"
            if wanted.dtype not in ("", info.dtype):
                yield f"wrong dtype: {name!r} is {info.dtype} ({origin}); add `| cast {wanted.dtype}` for the target"
        for name, wanted in target.infos.items():
            if not (name in self.plan.infos or name in self.plan.unwritten or name in self.failed):
                yield f"missing target: no rule writes {name!r} {wanted.shape}; write it, or add `missing => NAME`"


def make_plan(source: TensorSource, rules: Rules, target: Target | None = None, limits: Limits | None = None) -> Plan:
    planner = _Planner(source, rules, target, limits or Limits())
    plan, file = planner.plan, source.details.name
    for line, rule in rules.numbered.items():
        if not rule.excuses:
            planner.apply(line, rule)
    produced = sum(info.nbytes for info in plan.infos.values())
    planner.limits.check_expansion(
        produced, sum(source.info(name).nbytes for name in source.names()), file, "the rules"
    )
    unused = [
        f"unused source: no rule takes {name!r} {source.info(name).shape}; port it, or add `NAME => drop`"
        for name in source.names()
        if name not in planner.used
    ]
    kinds = [planner.problems, unused]
    if target is not None:
        names = Spellings({name: name for name in target.infos})
        for line, rule in rules.numbered.items():
            if rule.excuses:
                planner.excuse(line, rule, target, names)
        kinds.append(list(planner.mismatches(target)))
    if any(kinds):
        # A few of each kind come first, so that a long list of one does not hide the others.
        raise PortError(file, [one for span in (slice(20), slice(20, None)) for kind in kinds for one in kind[span]])
    return plan
