"""What the source does with its settings: the values that reach its loaders, loops and trainers."""

import ast
from collections import defaultdict
from collections.abc import Iterator

from slurm_predict.script.knowledge import Knowledge
from slurm_predict.script.program.expressions import Made, is_plain, plain
from slurm_predict.script.program.facts import FLAG, LITERAL, Fact, key_of, tokens
from slurm_predict.script.program.formats import Table
from slurm_predict.script.program.python_config import flatten
from slurm_predict.script.program.source import Scope, Spot, argument, call_of, dotted, entries
from slurm_predict.script.program.values import Evaluator, is_for_evaluation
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
_NOT_THE_MODEL = {
    "tokenizer",
    "config",
    "processor",
    "extractor",
    "scheduler",
    "peft",
    "teacher",
    "ref",
    "reward",
    "vae",
    "text",
}


class Uses:
    """`values` are by role. `keywords` are those of calls whose every keyword is a setting."""

    def __init__(self, code: Evaluator, knowledge: Knowledge) -> None:
        self.code, self.knowledge = code, knowledge
        self.values: dict[str, list[Fact]] = defaultdict(list)
        self.keywords: list[Fact] = []
        self.spread = False  # such a call is also given `**more`
        self.phases: list[Spot] = []  # the loops and calls that each train from start to end
        self.amp_dtypes: list[Fact] = []
        for spot in code.program.spots:
            if isinstance(spot.node, ast.For):
                self._loop(spot, spot.node)
            else:
                self._call(spot, spot.node)

    def calls(self, *endings: str) -> list[Spot]:
        named = (
            s for name, spots in self.code.program.calls.items() if name.endswith(endings) for s in spots
        )
        return [spot for spot in named if self.code.runs(spot) is not False]

    def trains(self) -> bool:
        steps = [spot for spot in self.calls("step") if tokens(spot.name) & {"optimizer", "opt", "optim"}]
        runs = [
            spot
            for spot in self.calls("train")
            if tokens(spot.name) & {"trainer", "runner"} or call_of(spot).keywords
        ]
        learns = [spot for name in _LEARNING for spot in self.calls(name) if spot.name.endswith(f".{name}")]
        return bool(steps or runs or learns or self.calls("LightningCLI", "pretrain"))

    def _loop(self, spot: Spot, loop: ast.For) -> None:
        bounds = loop.iter
        while isinstance(bounds, ast.Call) and bounds.args and not dotted(bounds.func).endswith("range"):
            bounds = bounds.args[0]  # tqdm(range(...))
        if not isinstance(bounds, ast.Call) or not 0 < len(bounds.args) < 3:
            return
        last, names = bounds.args[-1], tokens(spot.target)
        if names & _EPOCH_NAMES or any(tokens(dotted(part)) & {"epochs"} for part in ast.walk(last)):
            role = "epochs"
        elif names & _STEP_NAMES and not spot.loops:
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
        if self.code.runs(spot) is False or (role == "steps" and self._is_repeated(spot)):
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

    def _is_repeated(self, spot: Spot, depth: int = 0) -> bool:
        callers = self.code.callers(spot.scope) if depth < 3 and spot.scope.parent else []
        looped = [caller for caller in callers if self._is_repeated(caller, depth + 1)]
        in_turn = [caller.scope for caller in callers if self._is_sure(caller)]
        return (
            bool(spot.loops)
            or 0 < len(looped) == len(callers)
            or any(map(self._is_sure, looped))
            or len(set(in_turn)) < len(in_turn)
        )

    def trains_once(self) -> bool:
        """False if it may train several times over: folds, seeds or phases."""
        in_turn = [spot for spot in self.phases if self.code.runs(spot)]
        scopes = [spot.scope for spot in in_turn]
        return len(set(scopes)) == len(scopes) and not any(map(self._is_repeated, self.phases))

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
        elif self._is_for_training(spot, call) and self.code.runs(spot) is not False:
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
        is_open = role in ("workload", "dataset", "optimizer") and not self._is_sure(spot)
        self.values[role] += [*facts, *[facts[0]._replace(value=UNKNOWN)] * is_open]

    def _is_sure(self, spot: Spot) -> bool:
        """Loops aside, it runs if its function does."""
        return bool(self.code.runs(spot._replace(guards=tuple(g for g in spot.guards if g[0] is not None))))

    def _is_for_training(self, spot: Spot, call: ast.Call) -> bool:
        labels = [spot.target, *map(dotted, call.args[:1]), dotted(argument(call, "dataset"))]
        if spot.name.endswith(("Loader", "Sampler")):
            if is_for_evaluation(*labels) or is_for_evaluation(spot.scope.name):
                return False
            shuffles = getattr(argument(call, "shuffle"), "value", None) is True
            sampler = argument(call, "sampler")
            order = dotted(getattr(sampler, "func", sampler))
            shuffles |= bool(order) and not is_for_evaluation(order) and "Sequential" not in order
            return shuffles or "train" in " ".join([*labels, spot.scope.name]).lower()
        if spot.name.endswith(".from_pretrained"):
            return not tokens(f"{spot.name} {spot.target}") & _NOT_THE_MODEL
        return not is_for_evaluation(spot.target, spot.scope.name)

    def _keywords(self, call: ast.Call | ast.Dict, scope: Scope, depth: int = 0) -> Iterator[Fact]:
        for name, node in entries(call).items():
            if name in ("model", "optimizer", "dataset", "config", "args"):  # objects, not their names
                continue
            for fact in self.code.of(node, scope):
                if name:
                    yield fact._replace(key=key_of(name), value=plain(fact.value))
                elif isinstance(fact.value, Made) and depth < 2:
                    yield from self._keywords(fact.value.node, fact.value.scope, depth + 1)
                self.spread |= not name

    def _autocast(self, spot: Spot, call: ast.Call) -> None:
        if is_for_evaluation(spot.scope.name) or "accelerator" in spot.name or self.code.runs(spot) is False:
            return
        dtype, enabled = argument(call, "dtype"), argument(call, "enabled")
        is_on = self.code.single(enabled, spot.scope) if enabled else True
        if isinstance(first := argument(call, None, 0), ast.Attribute | ast.Name) and "cuda.amp" in spot.name:
            is_on = self.code.single(first, spot.scope)
        on_cpu = getattr(argument(call, "device_type", 0), "value", "") == "cpu"
        usual = Fact((), "bf16" if on_cpu else "fp16", spot.scope.origin(call), 0)
        found = self.code.of(dtype, spot.scope) if dtype else [usual]
        self.amp_dtypes += found
        if is_plain(is_on) and is_on and self._is_sure(spot):
            called_plainly = not spot.scope.parent or any(map(self._is_sure, self.code.callers(spot.scope)))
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
                if tokens(spot.target) & {"model", "net", "network"}
                and not tokens(spot.target) & _NOT_THE_MODEL
                else ""
            )
        else:
            return
        if role and last and self.code.runs(spot) is not False:
            self._add(role, [Fact((), last, spot.scope.origin(spot.node), LITERAL)], spot)
