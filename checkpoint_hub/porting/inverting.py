"""The rules that lead back from a port."""

from collections.abc import Iterator, Sequence

from checkpoint_hub.engine.source import TensorSource
from checkpoint_hub.model.errors import OptionError
from checkpoint_hub.porting.errors import Misfit
from checkpoint_hub.porting.folding import Link, fold
from checkpoint_hub.porting.patterns import DROP, Template
from checkpoint_hub.porting.plan import make_plan
from checkpoint_hub.porting.rule import Case, Rule
from checkpoint_hub.porting.rules import Rules
from checkpoint_hub.porting.steps import NEEDS_SOURCE, Spec, Step


def _undone(steps: Sequence[Step], specs: list[Spec] | None) -> tuple[str, ...]:
    undone = []
    for step in steps:
        undone.append(str(step.undo(specs)))
        specs = specs and step.specs(specs)
    return tuple(reversed(undone))


def _filler(rule: Rule) -> str:
    return f"{rule.target.text} => {DROP} | optional"


def _refusal(rules: Rules, line: int, cause: object) -> Exception:
    return rules.error(line, Misfit(f"this rule has no inverse: {cause}"))


def _is_broad(rule: Rule) -> bool:
    return any(case.sources[0].is_open for case in rule.cases)


def _sources(rule: Rule) -> list[Template]:
    return [template for case in rule.cases for template in case.sources]


def _are_repeats(rule: Rule, taken: list[Template]) -> bool:
    return all(any(other.covers(template) for other in taken) for template in _sources(rule))


def _collide(earlier: Case, later: Case) -> bool:
    """Whether a name could have come from either. A special case of a later rule is no rival to it."""
    if earlier.targets[0].covers(later.targets[0]):
        return True
    return later.targets[0].covers(earlier.targets[0]) and not later.sources[0].covers(earlier.sources[0])


def _by_pattern(rules: Rules) -> Iterator[str]:
    # What was made up or repeated is dropped first, before a broad rule can take it.
    spare = {line: rule for line, rule in rules.numbered.items() if rule.excuses or rule.flags & {"tie", "zeros"}}
    taken = [one for line, rule in rules.numbered.items() if line not in spare for one in _sources(rule)]
    written: set[str] = set()
    for line, rule in spare.items():
        if not rule.excuses and "zeros" not in rule.flags and not _are_repeats(rule, taken):
            raise _refusal(rules, line, f"it may be its source's only use. Leave it out, {NEEDS_SOURCE}")
        yield _filler(rule)
    broad: list[Case] = []
    # Rules without free text say exactly which names are theirs, so they go first.
    for line, rule in sorted(rules.numbered.items(), key=lambda entry: _is_broad(entry[1])):
        if line in spare:
            continue
        try:
            if rule.drops:
                raise Misfit("what it drops is lost")
            for case in rule.cases:
                if case.sources[0].captures - case.targets[0].captures:
                    raise Misfit(f"the target does not keep all of the source's name. Capture it, {NEEDS_SOURCE}")
                outlines = {target.outline for target in case.targets}
                if outlines & written or any(_collide(earlier, case) for earlier in broad):
                    raise Misfit(f"different sources get names of one form. Tell them apart, {NEEDS_SOURCE}")
                written |= outlines
                broad += [case] * case.targets[0].is_open
            text = " | ".join([f"{rule.target.text} => {rule.source.text}", *_undone(rule.steps, None), *rule.flags])
            Rule.parse(text)
        except Misfit as misfit:
            raise _refusal(rules, line, misfit) from None
        yield text


def _by_name(rules: Rules, source: TensorSource) -> list[str]:
    plan = make_plan(source, rules)
    for name, line in plan.dropped.items():
        raise _refusal(rules, line, f"it drops {name!r}. Select the tensors to keep first")
    links, restored = [], set[str]()
    for move in sorted(dict.fromkeys(plan.moves.values()), key=lambda move: "tie" in rules.numbered[move.line].flags):
        if move.zeros or restored.issuperset(move.sources):
            links += [Link((name,), ()) for name in move.targets]
            continue
        restored.update(move.sources)
        try:
            specs = [Spec(info.shape, info.dtype) for info in map(source.info, move.sources)]
            links.append(Link(move.targets, move.sources, _undone(move.steps, specs)))
        except Misfit as misfit:
            raise _refusal(rules, move.line, misfit) from None
    return [*fold(links, plan.infos), *(_filler(rule) for rule in rules if rule.excuses)]


def invert(rules: Rules, source: TensorSource | None) -> list[str]:
    if source is not None and not isinstance(source, TensorSource):
        raise OptionError(f"inverse() needs the open checkpoint, not a {type(source).__name__}. Pass open()'s result.")
    return list(_by_pattern(rules)) if source is None else _by_name(rules, source)
