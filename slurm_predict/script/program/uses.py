"""What the source does with its settings: the values that reach its loaders, loops and trainers."""

import ast
from collections import defaultdict
from collections.abc import Iterator

from slurm_predict.script.knowledge import Knowledge
from slurm_predict.script.program.expressions import Made, is_plain, plain
from slurm_predict.script.program.facts import FLAG, LITERAL, Fact, key_of, tokens
from slurm_predict.script.program.formats import Table
from slurm_predict.script.program.python_config import flatten
from slurm_predict.script.program.reach import IDLE, POSSIBLE, SKIPPED, Reach
from slurm_predict.script.program.repeats import is_in_a_series, is_repeated
from slurm_predict.script.program.source import Binding, Scope, Spot, argument, call_of, dotted, entries
from slurm_predict.script.program.values import Evaluator, first_operand, is_for_evaluation
from slurm_predict.script.text import UNKNOWN

_LEARNING = (
    "backward",
    "manual_backward",
    "apply_gradients",
    "minimize",
    "value_and_grad",
    "fit",
    "fit_generator",
    "learn",
)
_EPOCH_NAMES = {"epoch", "ep", "e", "epochs"}
_STEP_NAMES = {"step", "it", "iter", "iteration", "itr", "update"}


class Uses:
    """`values` are by role. `keywords` are those of calls whose every keyword is a setting."""

    def __init__(self, code: Evaluator, knowledge: Knowledge) -> None:
        self.code, self.knowledge, self.reach = code, knowledge, Reach(code)
        self.values: dict[str, list[Fact]] = defaultdict(list)
        self.keywords: list[Fact] = []
        self.spread = False  # such a call is also given `**more`
        self.phases: list[Spot] = []  # the loops and calls that each train from start to end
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
        """It is as sure to run as the training is."""
        return self.reach.is_sure(place) and self.reach(place) >= max(
            map(self.reach, self.learning), default=POSSIBLE
        )

    def _is_spare(self, spot: Spot) -> bool:
        """It is never called, while the source does call some other training."""
        return self.reach(spot) == IDLE and any(self.reach(other) > SKIPPED for other in self.learning)

    def _named(self, *endings: str) -> list[Spot]:
        return [s for name, spots in self.code.program.calls.items() if name.endswith(endings) for s in spots]

    def calls(self, *endings: str) -> list[Spot]:
        return list(filter(self.may_run, self._named(*endings)))

    def _learning(self) -> list[Spot]:
        """The calls that show a training, whether this run makes them or not."""
        named = self.code.program.calls
        steps = [spot for spot in named.get("step", ()) if tokens(spot.name) & {"optimizer", "opt", "optim"}]
        runs = [
            spot
            for spot in self._named("train")
            if tokens(spot.name) & {"trainer", "runner"} or call_of(spot).keywords
        ]
        learns = [spot for name in _LEARNING for spot in named.get(name, ()) if "." in spot.name]
        return [*steps, *runs, *learns, *self._named("LightningCLI", "pretrain")]

    def trains(self) -> bool:
        return any(map(self.may_run, self.learning))

    def only_evaluates(self) -> bool:
        """It calls nothing that learns, or whose name says so, and it does put a model to other use."""
        if not self.code.program.is_whole or any(self.reach(spot) != IDLE for spot in self.learning):
            return False
        names, spots = self.knowledge.names, self.code.program.spots
        calls = [spot for spot in spots if spot.name and self.reach(spot) > SKIPPED]
        if trainers := [spot for spot in calls if spot.name.endswith("Trainer")]:
            return all(map(self._is_for_evaluation_alone, trainers))
        words = {word for spot in calls if spot.name != "eval" for word in tokens(spot.name)}
        return bool(words & names["inference"]) and not words & {
            *names["training"],
            "optim",
            "optimizer",
            "epoch",
        }

    def _is_for_evaluation_alone(self, made: Spot) -> bool:
        """All that is called on the object that is made here."""
        methods = [
            function.attr
            for spot in self.code.program.spots
            if isinstance(function := getattr(spot.node, "func", None), ast.Attribute)
            and (function.value is made.node or dotted(function.value) == made.target != "")
        ]
        return bool(methods) and all(map(is_for_evaluation, methods))

    def _loop(self, spot: Spot, loop: ast.For) -> None:
        bounds: ast.expr | None = loop.iter
        if isinstance(bounds, ast.Name):  # a progress bar, made beforehand
            made = [b.value for b in spot.scope.bindings.get(bounds.id, ()) if b.line < loop.lineno]
            bounds = (
                next((value for value in made if isinstance(value, ast.Call)), None)
                if len(made) < 3
                else None
            )
        while isinstance(bounds, ast.Call) and bounds.args and not dotted(bounds.func).endswith("range"):
            bounds = bounds.args[0]  # tqdm(range(...))
        if not isinstance(bounds, ast.Call) or not 0 < len(bounds.args) < 3:
            return
        last, names = bounds.args[-1], tokens(spot.target)
        if names & _EPOCH_NAMES or any(tokens(dotted(part)) & {"epochs"} for part in ast.walk(last)):
            role = "epochs"
        elif not spot.loops and (names & _STEP_NAMES or self._role(last) == "steps"):
            role = "steps"
        else:
            return
        inner = [s.name for s in spot.scope.spots if loop in s.loops]
        learns = any(name.endswith(_LEARNING) for name in inner)
        nested = role == "steps" and any(
            isinstance(s.node, ast.For) and loop in s.loops for s in spot.scope.spots
        )
        if nested or not (
            learns or (role == "epochs" and any(tokens(n) & {"train", "step", "epoch"} for n in inner))
        ):
            return
        if (
            not self.may_run(spot)
            or self._is_spare(spot)
            or (role == "steps" and is_repeated(self.reach, spot))
        ):
            return
        # `range(1, n + 1)` and `range(start, n + 1)` both mean n.
        is_inclusive = (
            isinstance(last, ast.BinOp)
            and isinstance(last.op, ast.Add)
            and getattr(last.right, "value", 0) == 1
        )
        if isinstance(last, ast.BinOp) and is_inclusive and (len(bounds.args) == 2 or role == "steps"):
            last = last.left
        if (
            isinstance(last, ast.BinOp)
            and isinstance(last.op, ast.Add)
            and dotted(last.left) == dotted(bounds.args[0]) != ""
        ):
            last = last.right
        found = self.code.of(last, spot.scope)
        if len(bounds.args) == 2 and all(type(getattr(end, "value", 0.0)) is int for end in bounds.args):
            found = [fact._replace(value=fact.value - ast.literal_eval(bounds.args[0])) for fact in found]
        self.values[role] += found
        self.phases.append(spot)

    def _role(self, node: ast.expr) -> str:
        return self.knowledge.roles.get(dotted(first_operand(node)).rpartition(".")[2].lower(), ("",))[0]

    def trains_once(self) -> bool:
        """False if it may train several times over: folds, seeds or phases."""
        if not self.phases:
            return not any(
                is_in_a_series(self.reach, s, self.knowledge.names["series"]) for s in self.learning
            )
        scopes = [spot.scope for spot in self.phases if self.code.runs(spot)]
        return len(set(scopes)) == len(scopes) and not any(is_repeated(self.reach, s) for s in self.phases)

    def _call(self, spot: Spot, call: ast.Call) -> None:
        name, scope = spot.name, spot.scope
        uses = next((uses for ending, uses in self.knowledge.calls.items() if name.endswith(ending)), None)
        if name.rpartition(".")[2] == "autocast":
            self._autocast(spot, call)
        elif name == "deepspeed.initialize":
            self._deepspeed(argument(call, "config") or argument(call, "config_params"), scope)
        elif uses is None or (
            "." not in name and name.islower() and isinstance(self.code.single(call.func, scope), Scope)
        ):
            self._by_name(spot)  # a function of the program's own is followed, not guessed at
        elif self._is_for_training(spot, call, uses) and self.may_run(spot):
            if name.endswith((".fit", ".train")) and (call.keywords or self._is_of_a_trainer(spot)):
                self.phases += [spot] * (not spot.loops or not self.values["epochs"])
            if uses == ["*"]:
                self.keywords += self._keywords(call, scope)
            for where, _, role in (use.partition(":") for use in uses if use != "*"):
                if node := argument(call, where, int(where) if where.isdigit() else None):
                    self._add(role, self.code.of(node, scope), spot)

    def _is_of_a_trainer(self, spot: Spot) -> bool:
        owner = spot.name.rpartition(".")[0]
        return "trainer" in owner or any(made.target == owner for made in self.calls("Trainer"))

    def _deepspeed(self, config: ast.expr | None, scope: Scope) -> None:
        """Its dictionary binds as a flag does, but for the entries that the source sets again."""
        for made in self.code.of(config, scope):
            table: Table = {}
            flatten(made, ("deepspeed",), self.code, table)
            self.keywords += [
                fact._replace(rank=FLAG)
                for key, fact in table.items()
                if key[1:] and fact.value != "auto" and not self.code.program.stores.get(key[-1])
            ]

    def _add(self, role: str, facts: list[Fact], spot: Spot) -> None:
        """Where a model is made on one path only, the other path may make any other."""
        is_open = role in ("workload", "dataset", "optimizer") and not self.reach.is_sure(spot)
        self.values[role] += [*facts, *[facts[0]._replace(value=UNKNOWN)] * is_open]

    def _is_for_training(self, spot: Spot, call: ast.Call, uses: list[str]) -> bool:
        labels = [spot.target, *map(dotted, call.args[:1]), dotted(argument(call, "dataset"))]
        if spot.name.endswith(("Loader", "Sampler")):
            if is_for_evaluation(*labels) or is_for_evaluation(spot.scope.name):
                return False
            shuffles = getattr(argument(call, "shuffle"), "value", None) is True
            sampler = argument(call, "sampler")
            order = dotted(getattr(sampler, "func", sampler))
            shuffles |= bool(order) and not is_for_evaluation(order) and "Sequential" not in order
            return shuffles or "train" in " ".join([*labels, spot.scope.name]).lower()
        if any(use.endswith(":workload") for use in uses):
            return not self._is_a_helper(spot)
        if spot.name.endswith("Trainer") and self._is_for_evaluation_alone(spot):
            return False
        return not is_for_evaluation(spot.target, spot.scope.name)

    def _is_a_helper(self, made: Spot) -> bool:
        """A model that is not the one trained: by its name, or since it is frozen where it is made."""
        if tokens(f"{made.name} {made.target}") & self.knowledge.names["not_the_model"]:
            return True
        named = self.code.program.calls
        is_fixed = any(s.scope is made.scope and s.target == made.target != "" for s in named.get("eval", ()))
        is_frozen = any(s.name == f"{made.target}.requires_grad_" for s in named.get("requires_grad_", ()))
        return (is_fixed or is_frozen) and made.target not in ("model", "unet", "transformer")

    def _leads_to_learning(self, spot: Spot, depth: int = 0) -> bool:
        """It shares a loop with a part of an optimizer's step, or its function is called in one."""
        beside = (other.name for other in spot.scope.spots if other.loops[:1] == spot.loops[:1])
        if "backward" not in self.code.program.calls or any(
            n.endswith((".backward", ".zero_grad")) for n in beside
        ):
            return True
        callers = self.code.callers(spot.scope) if depth < 2 and spot.scope.parent else []
        return any(self._leads_to_learning(caller, depth + 1) for caller in callers)

    def _keywords(self, call: ast.Call | ast.Dict, scope: Scope, depth: int = 0) -> Iterator[Fact]:
        given = entries(call)
        # The entries of a `**table` may have been set again since it was made.
        prefix = f"{dotted(given.get(''))}."
        changed = {target.removeprefix(prefix) for target in scope.bindings if target.startswith(prefix)}
        for name in changed - {""} if "" in given else ():
            given[name] = ast.copy_location(ast.Attribute(given[""], name), given[""])
        for name, node in given.items():
            if name in ("model", "optimizer", "dataset", "config", "args"):  # objects, not their names
                continue
            for fact in self.code.of(node, scope):
                if name:
                    yield fact._replace(key=key_of(name), value=plain(fact.value))
                elif isinstance(fact.value, Made) and depth < 2:
                    inner = self._keywords(fact.value.node, fact.value.scope, depth + 1)
                    yield from (each for each in inner if each.key[-1] not in changed)
                self.spread |= not name

    def _autocast(self, spot: Spot, call: ast.Call) -> None:
        if is_for_evaluation(spot.scope.name) or "accelerator" in spot.name or not self.may_run(spot):
            return
        dtype, enabled = argument(call, "dtype", 1), argument(call, "enabled")
        is_on = self.code.single(enabled, spot.scope) if enabled else True
        if isinstance(first := argument(call, None, 0), ast.Attribute | ast.Name) and "cuda.amp" in spot.name:
            is_on = self.code.single(first, spot.scope)
        on_cpu = getattr(argument(call, "device_type", 0), "value", "") == "cpu"
        usual = Fact((), "bf16" if on_cpu else "fp16", spot.scope.origin(call), 0)
        found = self.code.of(dtype, spot.scope) if dtype else [usual]
        self.amp_dtypes += found
        if is_plain(is_on) and is_on and self.reach.is_sure(spot) and self._leads_to_learning(spot):
            called_plainly = not spot.scope.parent or any(
                map(self.reach.is_sure, self.code.callers(spot.scope))
            )
            self.values["precision"] += found * called_plainly

    def _by_name(self, spot: Spot) -> None:
        """`models.resnet50()`, `optim.AdamW(...)` and `datasets.CIFAR10(...)`."""
        head, _, last = spot.name.rpartition(".")
        imported = spot.scope.module.imports.get(head or last, (0, head))[1]
        if "optim" in imported and last.lower() in self.knowledge.names["optimizers"]:
            role = "optimizer"
        elif "torchvision.datasets" in imported and not last.endswith("Folder"):
            role = "dataset"
        elif (
            "torchvision.models" in imported and last.islower() and "get" not in last
        ) or "applications" in imported:
            role = (
                "workload"
                if tokens(spot.target) & {"model", "net", "network"} and not self._is_a_helper(spot)
                else ""
            )
        else:
            return
        if role and last and self.may_run(spot):
            self._add(role, [Fact((), last, spot.scope.origin(spot.node), LITERAL)], spot)
