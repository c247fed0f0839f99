"""How a training departs from a sweep's: plain steps, shared by all its GPUs, one pass to an epoch."""

import ast
import re
from collections.abc import Iterator
from itertools import pairwise

from slurm_predict.records.job import Origin
from slurm_predict.script.program.choice import Choice, Chooser
from slurm_predict.script.program.facts import CONFIG, Invocation
from slurm_predict.script.program.module_index import Scope, Spot, dotted, entries
from slurm_predict.script.program.tracing import is_for_evaluation
from slurm_predict.script.program.uses import Uses, range_of
from slurm_predict.script.text import tokens, truth

Departure = tuple[str, str, Origin]  # its kind, its sign and the place of that


def departures(call: Invocation, choose: Chooser, uses: Uses | None, gpus: Choice | None) -> dict[str, str]:
    """The first sign of each kind that `Training.departures` has."""
    found = list(_in_settings(choose))
    if uses:
        found += [*_in_calls(choose, uses), *_in_loops(uses), *_in_data(uses)]
    allocated = (call.gpus_per_node or 1) * (call.nodes or 1)
    if why := _unshared(call, choose, uses, gpus.value if gpus else allocated):
        found.append(("unshared", why, call.origin))
    return {kind: f"{sign} ({origin})" for kind, sign, origin in reversed(found)}


def _named(choose: Chooser, name: str, context: str, origin: Origin) -> Iterator[Departure]:
    """The departures that a name shows. Held-out data and schedules do not bear on an epoch's length."""
    is_aside = tokens(context) & choose.vocabulary.names["elsewhere"] and "train" not in tokens(context)
    for kind in choose.vocabulary.departures(name):
        is_counted = "repeat" in name.lower() and choose("epoch_repeats")
        if not (kind.endswith("epoch") and (is_aside or is_counted)):
            yield kind, name, origin


def _in_settings(choose: Chooser) -> Iterator[Departure]:
    for key, value, origin, rank in (*choose.gathered.facts, *choose.gathered.launcher_file):
        # A default such as `lora_rank=8` belongs to a method that something else has to turn on.
        if truth(value) is not False and (rank >= CONFIG or value is True):
            is_a_word = re.fullmatch(r"[\w.]+", str(value)) and choose.gathered.kind_of(key[-1]) is None
            name = f"{'.'.join(key)}={value}" if is_a_word else ".".join(key)
            yield from _named(choose, name, " ".join(key), origin)
    for role, kind in (("epoch_repeats", "longer_epoch"), ("epoch_limit", "shorter_epoch")):
        if (choice := choose(role)) and choice.value is None:
            yield kind, choice.name, choice.origin


def _in_calls(choose: Chooser, uses: Uses) -> Iterator[Departure]:
    for spot in uses.code.program.spots:
        last = spot.name.rpartition(".")[2]
        # One sample that is generated at the end takes no time to speak of.
        if last == "generate" and spot.scope.name in ("", "main") and not spot.loops:
            continue
        for name, node in ((last, None), *((f"{last}.{key}", n) for key, n in entries(spot.call).items())):
            is_sign = choose.vocabulary.departures(name) and uses.may_run(spot)
            if is_sign and truth(uses.code.single(node, spot.scope)) is not False:
                yield from _named(choose, name, f"{spot.target} {last}", spot.scope.origin(spot.node))


def _in_loops(uses: Uses) -> Iterator[Departure]:
    """An epoch is one pass only if one loop over the data lies between it and the backward pass."""
    epochs = {phase.node for phase in uses.phases}
    passes = list(filter(uses.may_run, uses.code.program.calls.get("backward", ())))
    for spot in passes:
        inner = [loop for loop in spot.loops if loop not in epochs]
        if len(inner) > 1 or any(_counts_turns(loop, spot) for loop in inner):
            yield "longer_epoch", "the loop around the backward pass", spot.scope.origin(spot.node)
        if any(_ends_at_a_count(loop, spot, uses) for loop in inner):
            yield "shorter_epoch", "a `break` after a number of batches", spot.scope.origin(spot.node)
    for first, second in pairwise(passes):
        if first.loops and (first.loops[0], first.guards) == (*second.loops[:1], second.guards):
            kind = "other_method" if first.loops == second.loops else "longer_epoch"
            yield kind, "a second backward pass", second.scope.origin(second.node)
    for spot in uses.calls("grad"):
        if spot.name.endswith("autograd.grad"):
            yield "costly_method", spot.name, spot.scope.origin(spot.node)
    for spot in uses.code.program.spots:
        if len(spot.loops) > 1 and tokens(spot.name) & {"model", "net", "decoder"}:
            heads = [loop.iter for loop in spot.loops[:-1] if isinstance(loop, ast.For)]
            if _counts_turns(spot.loops[-1], spot) and is_for_evaluation(*map(ast.unparse, heads)):
                yield "costly_validation", "several passes for each batch", spot.scope.origin(spot.node)


def _in_data(uses: Uses) -> Iterator[Departure]:
    """Data sets that are added or multiplied, in place or by the length that a class of the program gives."""
    for loader in uses.loaders:
        data = loader.argument("dataset", 0)
        sizes = [data]
        for name in (dotted(data), *(f"{dotted(data)}.{part}" for part in ("samples", "data"))):
            sizes += [binding.value for binding in loader.scope.bindings.get(name, ())]
        for made in [size for size in sizes if isinstance(size, ast.Call)]:
            kind = uses.code.single(made.func, loader.scope)
            if isinstance(kind, Scope) and "__len__" in kind.children:
                sizes += [binding.value for binding in kind.children["__len__"].returns]
        if any(isinstance(size, ast.BinOp) and isinstance(size.op, ast.Add | ast.Mult) for size in sizes):
            yield "longer_epoch", "data that is joined or repeated", loader.scope.origin(loader.node)


def _ends_at_a_count(loop: ast.AST, spot: Spot, uses: Uses) -> bool:
    """Whether a loop has a statement like `if i == 100: break`, for the index that `enumerate` gives it."""
    if not (isinstance(loop, ast.For) and isinstance(loop.target, ast.Tuple)):
        return False
    tests = [
        each.test for each in loop.body if isinstance(each, ast.If) and isinstance(each.body[-1], ast.Break)
    ]
    return any(
        dotted(test.left) == dotted(loop.target.elts[0])
        and type(uses.code.single(test.comparators[0], spot.scope)) is int
        for test in tests
        if isinstance(test, ast.Compare)
    )


def _counts_turns(loop: ast.AST, spot: Spot) -> bool:
    """Whether a loop's length comes from anything other than the data."""
    if isinstance(loop, ast.ListComp | ast.GeneratorExp):
        return dotted(getattr(loop.generators[0].iter, "func", None)) == "range"
    if not isinstance(loop, ast.For):
        return isinstance(loop, ast.While)
    parts = list(ast.walk(range_of(loop, spot.scope) or loop.iter))
    words = {dotted(part).rpartition(".")[2] for part in parts}
    is_one_pass = "len" in words and not any(isinstance(part, ast.Mult) for part in parts)
    return bool(words & {"range", "trange", "chain", "cycle", "islice"}) and not is_one_pass


def _unshared(call: Invocation, choose: Chooser, uses: Uses | None, gpus: int | None) -> str:
    """Why the GPUs are not shown to share the work of an epoch, if they are not."""
    if gpus is None:
        return "it is not known how many GPUs it uses"
    knows_how = choose.vocabulary.rules & {"own_batch", "starts_processes"}
    splits_batches = uses and "DataParallel" in uses.code.program.calls
    starts_more = knows_how or splits_batches or (uses and uses.calls("spawn"))
    if call.tasks is not None and call.tasks < gpus and not starts_more:
        return f"only {call.tasks} of {gpus} GPUs get a process"
    is_one_process = splits_batches and uses and not uses.calls("init_process_group")
    switches = choose.vocabulary.names["sharing_switches"]
    settings = [*choose.gathered.facts, *(uses.keywords if uses else ())]
    is_off = any(fact.key[-1] in switches and truth(fact.value) is False for fact in settings)
    if gpus == 1 or is_one_process or uses is None or not (is_off or uses.calls("backward")):
        return ""
    words = choose.vocabulary.names["shares_data"]
    sharers = [s for s in uses.code.program.spots if words & {s.name.rpartition(".")[2], *entries(s.call)}]
    sharers = [spot for spot in sharers if uses.code.single(spot.argument("num_replicas"), spot.scope) != 1]
    if uses.loaders and not any(map(_may_take_a_share, uses.loaders)):
        sharers = [spot for spot in sharers if "Sampler" not in spot.name]
    is_shared = any(uses.may_run(spot) and not is_for_evaluation(spot.target) for spot in sharers)
    return "" if is_shared else "nothing divides the data among the processes"


def _may_take_a_share(loader: Spot) -> bool:
    """Whether a loader may be given a sampler other than those that go through all the data."""
    given = entries(loader.call)
    nodes = [given[name] for name in ("sampler", "batch_sampler", "") if name in given]
    made = [each.value for node in nodes for each in loader.scope.bindings.get(dotted(node), ())] or nodes
    names = {ast.unparse(getattr(node, "func", node)).rpartition(".")[2] if node else "" for node in made}
    return bool(names - {"None", "RandomSampler", "SequentialSampler"})
