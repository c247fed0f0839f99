"""What the source does with its settings: the values that reach its loaders, loops and trainers."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from typing import TypeGuard

from slurm_predict.script.knowledge import FIXED, Knowledge
from slurm_predict.script.program.configs import flatten
from slurm_predict.script.program.facts import CONFIG, FLAG, LITERAL, Fact, key_of
from slurm_predict.script.program.formats import Table
from slurm_predict.script.program.module_index import Binding, Scope, Spot, argument, dotted, entries
from slurm_predict.script.program.possible_values import Made, is_plain, plain
from slurm_predict.script.program.reach import IDLE, POSSIBLE, SKIPPED, Reach
from slurm_predict.script.program.tracing import Evaluator, first_operand, is_for_evaluation
from slurm_predict.script.text import UNKNOWN, tokens


class Uses:
    """Walks a program's loops and calls, and collects the values that they are given."""

    def __init__(self, code: Evaluator, knowledge: Knowledge) -> None:
        self.code, self.knowledge, self.reach = code, knowledge, Reach(code)
        self.values: dict[str, list[Fact]] = defaultdict(list)  # by role
        self.keywords: list[Fact] = []  # from calls such as `Trainer(...)`, whose every keyword is a setting
        self.spread = False  # such a call is also given `**more`
        self.phases: list[Spot] = []  # the loops and calls that each train from start to end
        self.loaders: list[Spot] = []  # those of the training data
        self.amp_dtypes: list[Fact] = []
        self.learning = self._learning()
        for spot in code.program.spots:
            if isinstance(spot.node, ast.For):
                self._loop(spot, spot.node)
            else:
                self._call(spot, spot.node)

    def may_run(self, place: Spot | Binding) -> bool:
        return self.code.runs(place) is not False and self.reach(place) != SKIPPED

    def surely_runs(self, place: Spot | Binding) -> bool:
        """Whether a place is at least as sure to run as the training is."""
        if not self.reach.is_sure(place):
            return False
        return self.reach(place) >= max(map(self.reach, self.learning), default=POSSIBLE)

    def _is_spare(self, spot: Spot) -> bool:
        """Whether a loop is in a function that is never called, while some other training is."""
        return self.reach(spot) == IDLE and any(self.reach(other) > SKIPPED for other in self.learning)

    def _named(self, *endings: str) -> list[Spot]:
        return [s for name, spots in self.code.program.calls.items() if name.endswith(endings) for s in spots]

    def calls(self, *endings: str) -> list[Spot]:
        """The calls that may run and whose names have one of these endings."""
        return list(filter(self.may_run, self._named(*endings)))

    def _learning(self) -> list[Spot]:
        """The calls that show a training, whether this run makes them or not."""
        called = self.code.program.called
        steps = [spot for spot in called("step") if tokens(spot.name) & {"optimizer", "opt", "optim"}]
        trains = self._named("train")
        runs = [spot for spot in trains if tokens(spot.name) & {"trainer", "runner"} or spot.call.keywords]
        learns = [spot for spot in called(*FIXED["learning"]) if "." in spot.name]
        return [*steps, *runs, *learns, *self._named("LightningCLI", "pretrain")]

    def only_evaluates(self) -> bool:
        """Whether the program puts a model to use, but makes no call that trains or is named for training."""
        if not self.code.program.is_whole or any(self.reach(spot) != IDLE for spot in self.learning):
            return False
        names, spots = self.knowledge.names, self.code.program.spots
        calls = [spot for spot in spots if spot.name and self.reach(spot) > SKIPPED]
        if trainers := [spot for spot in calls if spot.name.endswith("Trainer")]:
            return all(map(self._is_for_evaluation_alone, trainers))
        words = {word for spot in calls if spot.name != "eval" for word in tokens(spot.name)}
        signs_of_training = {*names["training"], "optim", "optimizer", "epoch"}
        return bool(words & names["inference"]) and not words & signs_of_training

    def _is_for_evaluation_alone(self, made: Spot) -> bool:
        """Whether every method called on the object that is made here is one for evaluation."""
        methods = []
        for spot in self.code.program.spots:
            function = getattr(spot.node, "func", None)
            if not isinstance(function, ast.Attribute):
                continue
            if function.value is made.node or (made.target and dotted(function.value) == made.target):
                methods.append(function.attr)
        return bool(methods) and all(map(is_for_evaluation, methods))

    def _loop(self, spot: Spot, loop: ast.For) -> None:
        """If this is the loop over a training's epochs or steps, record its length."""
        bounds = range_of(loop, spot.scope)
        if bounds is None:
            return
        stop, names = bounds.args[-1], tokens(spot.target)
        if names & {*FIXED["epoch_counters"]} or any("epochs" in tokens(dotted(n)) for n in ast.walk(stop)):
            role = "epochs"
        elif not spot.loops and (names & {*FIXED["step_counters"]} or self._role(stop) == "steps"):
            role = "steps"
        else:
            return
        if not _trains_inside(loop, spot.scope, role) or not self.may_run(spot) or self._is_spare(spot):
            return
        if role == "steps" and self.reach.is_repeated(spot):
            return
        self.values[role] += self._turns(bounds, spot.scope, role)
        self.phases.append(spot)

    def _turns(self, bounds: ast.Call, scope: Scope, role: str) -> list[Fact]:
        """The number of turns that a loop over this `range(...)` is meant to make."""
        start, stop, has_start = bounds.args[0], bounds.args[-1], len(bounds.args) == 2
        # `range(1, n + 1)` and `range(start, n + 1)` both mean n.
        if _is_a_sum(stop) and getattr(stop.right, "value", 0) == 1 and (has_start or role == "steps"):
            stop = stop.left
        # So does `range(start, start + n)`.
        if _is_a_sum(stop) and dotted(start) and dotted(stop.left) == dotted(start):
            return self.code.of(stop.right, scope)
        firsts = self.code.of(start, scope) if has_start else []
        if len(firsts) == 1 and firsts[0].rank >= CONFIG and firsts[0].value:  # as with `--start-epoch 30`
            return self.code.of(ast.BinOp(bounds.args[-1], ast.Sub(), start), scope)
        found = self.code.of(stop, scope)
        if has_start and all(type(getattr(end, "value", None)) is int for end in bounds.args):
            return [fact._replace(value=fact.value - ast.literal_eval(start)) for fact in found]
        return found

    def _role(self, node: ast.expr) -> str:
        name = dotted(first_operand(node)).rpartition(".")[2].lower()
        role, _ = self.knowledge.roles.get(name, ("", False))
        return role

    def trains_once(self) -> bool:
        """False if the source may train several times, over folds, seeds or phases."""
        if not self.phases:
            series = self.knowledge.names["series"]
            return not any(self.reach.is_in_a_series(spot, series) for spot in self.learning)
        scopes = [spot.scope for spot in self.phases if self.code.runs(spot)]
        return len(set(scopes)) == len(scopes) and not any(self.reach.is_repeated(s) for s in self.phases)

    def _call(self, spot: Spot, call: ast.Call) -> None:
        """Record the settings that a call is given, if the table of frameworks knows the call."""
        name, scope = spot.name, spot.scope
        uses = next((uses for ending, uses in self.knowledge.calls.items() if name.endswith(ending)), None)
        if name.rpartition(".")[2] == "autocast":
            self._autocast(spot, call)
        elif name == "deepspeed.initialize":
            self._deepspeed(argument(call, "config") or argument(call, "config_params"), scope)
        elif uses is None or self._is_own_function(spot, call):
            self._by_name(spot)
        elif self._is_for_training(spot, call, uses) and self.may_run(spot):
            trains = name.endswith((".fit", ".train")) and (call.keywords or self._is_of_a_trainer(spot))
            # Inside a loop over the epochs, such a call is one epoch and not a training of its own.
            if trains and not (spot.loops and self.values["epochs"]):
                self.phases.append(spot)
            if name.endswith("Loader"):
                self.loaders.append(spot)
            if uses == ["*"]:
                self.keywords += self._keywords(call, scope)
            for where, _, role in (use.partition(":") for use in uses if use != "*"):
                if node := argument(call, where, int(where) if where.isdigit() else None):
                    self._add(role, self.code.of(node, scope), spot)

    def _is_own_function(self, spot: Spot, call: ast.Call) -> bool:
        """Whether the program defines the function itself, so that the table of calls does not apply."""
        if "." in spot.name or not spot.name.islower():
            return False
        return isinstance(self.code.single(call.func, spot.scope), Scope)

    def _is_of_a_trainer(self, spot: Spot) -> bool:
        owner = spot.name.rpartition(".")[0]
        return "trainer" in owner or any(made.target == owner for made in self.calls("Trainer"))

    def _deepspeed(self, config: ast.expr | None, scope: Scope) -> None:
        """Record DeepSpeed's dict. Its entries are as binding as flags, unless the source sets them again."""
        for made in self.code.of(config, scope):
            table: Table = {}
            flatten(made, ("deepspeed",), self.code, table)
            self.keywords += [
                fact._replace(rank=FLAG)
                for key, fact in table.items()
                if len(key) > 1 and fact.value != "auto" and not self.code.program.stores.get(key[-1])
            ]

    def _add(self, role: str, facts: list[Fact], spot: Spot) -> None:
        self.values[role] += facts
        if role in ("workload", "dataset", "optimizer") and not self.reach.is_sure(spot):
            # It is made on one path only, and the other path may make any other.
            self.values[role].append(facts[0]._replace(value=UNKNOWN))

    def _is_for_training(self, spot: Spot, call: ast.Call, uses: list[str]) -> bool:
        """Whether a loader, a model or a trainer that is made here serves the training."""
        labels = [spot.target, *map(dotted, call.args[:1]), dotted(argument(call, "dataset"))]
        if spot.name.endswith(("Loader", "Sampler")):
            if is_for_evaluation(*labels) or is_for_evaluation(spot.scope.name):
                return False
            shuffles = getattr(argument(call, "shuffle"), "value", None) is True
            sampler = argument(call, "sampler")
            order = dotted(getattr(sampler, "func", sampler))
            if order and not is_for_evaluation(order) and "Sequential" not in order:
                shuffles = True
            return shuffles or "train" in " ".join([*labels, spot.scope.name]).lower()
        if any(use.endswith(":workload") for use in uses):
            return not self._is_a_helper(spot)
        if spot.name.endswith("Trainer") and self._is_for_evaluation_alone(spot):
            return False
        return not is_for_evaluation(spot.target, spot.scope.name)

    def _is_a_helper(self, made: Spot) -> bool:
        """Whether a model is not the one trained, judging by its name or by its being frozen at once."""
        if tokens(f"{made.name} {made.target}") & self.knowledge.names["not_the_model"]:
            return True
        called = self.code.program.called
        evaluated = [spot.target for spot in called("eval") if spot.scope is made.scope]
        is_fixed = made.target and made.target in evaluated
        is_frozen = any(s.name == f"{made.target}.requires_grad_" for s in called("requires_grad_"))
        return bool(is_fixed or is_frozen) and made.target not in ("model", "unet", "transformer")

    def _leads_to_learning(self, spot: Spot, depth: int = 0) -> bool:
        """Whether a call shares a loop with the backward pass, or its function is called in such a loop."""
        if "backward" not in self.code.program.calls:
            return True
        beside = (other.name for other in spot.scope.spots if other.loops[:1] == spot.loops[:1])
        if any(name.endswith((".backward", ".zero_grad")) for name in beside):
            return True
        callers = self.code.callers(spot.scope) if depth < 2 and spot.scope.parent else []
        return any(self._leads_to_learning(caller, depth + 1) for caller in callers)

    def _keywords(self, call: ast.Call | ast.Dict, scope: Scope, depth: int = 0) -> Iterator[Fact]:
        """A fact for each keyword of a call, including those that it gets through `**table`."""
        given = entries(call)
        # The entries of a `**table` may have been set again since it was made.
        prefix = f"{dotted(given.get(''))}."
        changed = {target.removeprefix(prefix) for target in scope.bindings if target.startswith(prefix)}
        if "" in given:
            for name in changed - {""}:
                given[name] = ast.copy_location(ast.Attribute(given[""], name), given[""])
        for name, node in given.items():
            if name in ("model", "optimizer", "dataset", "config", "args"):  # these pass objects, not names
                continue
            for fact in self.code.of(node, scope):
                if name:
                    yield fact._replace(key=key_of(name), value=plain(fact.value))
                    continue
                self.spread = True
                if isinstance(fact.value, Made) and depth < 2:
                    inner = self._keywords(fact.value.node, fact.value.scope, depth + 1)
                    yield from (each for each in inner if each.key[-1] not in changed)

    def _autocast(self, spot: Spot, call: ast.Call) -> None:
        """Record the type that a call of `autocast` uses. It is the precision if the call surely trains."""
        if is_for_evaluation(spot.scope.name) or "accelerator" in spot.name or not self.may_run(spot):
            return
        dtype, enabled = argument(call, "dtype", 1), argument(call, "enabled")
        is_on = self.code.single(enabled, spot.scope) if enabled else True
        first = argument(call, None, 0)  # for `torch.cuda.amp.autocast`, this is `enabled`
        if "cuda.amp" in spot.name and isinstance(first, ast.Attribute | ast.Name):
            is_on = self.code.single(first, spot.scope)
        on_cpu = getattr(argument(call, "device_type", 0), "value", "") == "cpu"
        usual = Fact((), "bf16" if on_cpu else "fp16", spot.scope.origin(call), LITERAL)
        found = self.code.of(dtype, spot.scope) if dtype else [usual]
        self.amp_dtypes += found
        if not (is_plain(is_on) and is_on and self.reach.is_sure(spot) and self._leads_to_learning(spot)):
            return
        if not spot.scope.parent or any(map(self.reach.is_sure, self.code.callers(spot.scope))):
            self.values["precision"] += found

    def _by_name(self, spot: Spot) -> None:
        """Record what a call's own name tells: `models.resnet50()`, `optim.AdamW()`, `datasets.MNIST()`."""
        head, _, last = spot.name.rpartition(".")
        imported = spot.scope.module.imports.get(head or last, (0, head))[1]
        is_of_torchvision = "torchvision.models" in imported and last.islower() and "get" not in last
        if "optim" in imported and last.lower() in self.knowledge.names["optimizers"]:
            role = "optimizer"
        elif "torchvision.datasets" in imported and not last.endswith("Folder"):
            role = "dataset"
        elif is_of_torchvision or "applications" in imported:
            if not tokens(spot.target) & {"model", "net", "network"} or self._is_a_helper(spot):
                return
            role = "workload"
        else:
            return
        if last and self.may_run(spot):
            self._add(role, [Fact((), last, spot.scope.origin(spot.node), LITERAL)], spot)


def range_of(loop: ast.For, scope: Scope) -> ast.Call | None:
    """The call of `range`, with one or two arguments, that a loop runs over."""
    items: ast.expr | None = loop.iter
    if isinstance(items, ast.Name):  # it may be a progress bar that was made beforehand
        made = [binding.value for binding in scope.bindings.get(items.id, ()) if binding.line < loop.lineno]
        if len(made) > 2:
            return None
        items = next((value for value in made if isinstance(value, ast.Call)), None)
    while isinstance(items, ast.Call) and items.args and not dotted(items.func).endswith("range"):
        items = items.args[0]  # as in `tqdm(range(...))`
    return items if isinstance(items, ast.Call) and len(items.args) in (1, 2) else None


def _trains_inside(loop: ast.For, scope: Scope, role: str) -> bool:
    """Whether a loop's body trains. That of a loop over steps must do so directly, with no inner loop."""
    inner = [spot for spot in scope.spots if loop in spot.loops]
    learns = any(spot.name.endswith(FIXED["learning"]) for spot in inner)
    if role == "steps":
        return learns and not any(isinstance(spot.node, ast.For) for spot in inner)
    return learns or any(tokens(spot.name) & {"train", "step", "epoch"} for spot in inner)


def _is_a_sum(node: ast.expr) -> TypeGuard[ast.BinOp]:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add)
