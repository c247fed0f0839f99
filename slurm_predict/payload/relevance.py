"""Which statements can bear on the number of steps. Names are matched by spelling, which errs wide."""

from __future__ import annotations

import ast
import builtins
import re
import sys

from .source import Function, Program, blocks, calls, header, last_name, statements

READ_ONLY = frozenset({
    "avg", "cpu", "cuda", "detach", "dim", "endswith", "eval", "exists", "float", "format", "get", "item",
    "items", "join", "keys", "len", "lower", "max", "mean", "min", "numel", "numpy", "parameters", "size",
    "set_epoch", "split", "startswith", "state_dict", "sum", "to", "tolist", "train", "values", "view",
    "zero_grad",
})  # fmt: skip
_SIZING = {"batch_size", "dataset", "datasets", "drop_last", "indices", "num_samples"}
_CHANGE_A_CONTAINER = {"add", "append", "clear", "extend", "insert", "pop", "popleft", "remove", "update"}
EXITS = frozenset({"exit", "_exit", "quit"})
_TRAINS = re.compile(
    r"_?(run_|do_|re)?(train|training|fit|learn|fine_?tune|fit_one_cycle)(_(model|loop|epoch))?$"
)
_TRAINER = re.compile("train|learn|runner|engine|solver|agent", re.IGNORECASE)
_NO_NETWORK = re.compile("scaler|clf|pca|kmeans|knn|regression|svc|tsne|umap|encoder", re.IGNORECASE)
_NO_OPTIMIZER = re.compile("sched|env|stop|prof|lr|warm|ema|bar", re.IGNORECASE)
_STARTS_PROCESS = frozenset(
    {"system", "run", "call", "check_call", "check_output", "Popen", "execv", "execvp"}
)
_MODEL = re.compile(r"(^|_)(model|net|network|encoder|generator|forward)($|_)", re.IGNORECASE)
_HELD_OUT = re.compile(r"(val|valid|eval|test|dev)_?(data)?(loader|dl|batches)$", re.IGNORECASE)
_COMPUTES = re.compile(_MODEL.pattern + "|criterion|loss|transform|tokenizer", re.IGNORECASE)
_SETTINGS = re.compile("^(args|opts?|flags|hparams|params|conf|config|cfg)$", re.IGNORECASE)
_HOOK = re.compile("^_?(on|before|after)_|hook|callback")
_STOPS = re.compile("Stop|Prune|Finish|Done")
_ONLY_ERRORS = frozenset({"Exception", "BaseException", "KeyboardInterrupt"})


def receiver_name(call: ast.Call) -> str:
    return last_name(call.func.value) if isinstance(call.func, ast.Attribute) else ""


def may_optimize(call: ast.Call) -> bool:
    name = last_name(call.func)
    return name == "backward" or (
        name in ("step", "optimizer_step") and not _NO_OPTIMIZER.search(receiver_name(call))
    )


def may_train_elsewhere(call: ast.Call) -> bool:
    """By its name, a whole training in code that cannot be read, or in another process."""
    name = last_name(call.func)
    if name in _STARTS_PROCESS and receiver_name(call) in ("", "os", "subprocess", "sp"):
        return bool(re.search("python|executable|torchrun|train|cmd|command", ast.dump(call)))
    if name == "train" and isinstance(call.func, ast.Attribute):  # mostly a module's mode
        return bool(_TRAINER.search(receiver_name(call))) or len(call.args) + len(call.keywords) > 1
    return bool(_TRAINS.match(name)) and not (name == "fit" and _NO_NETWORK.search(ast.dump(call.func)))


class _Facts:
    """What one statement reads, writes and calls, apart from the statements under it."""

    def __init__(self, node: ast.stmt, function: Function, above: _Facts | None) -> None:
        self.node, self.function, self.above = node, function, above
        self.calls = calls(node)
        self.reads: set[str] = set()
        self.writes = {node.name} if isinstance(node, (ast.FunctionDef, ast.ClassDef)) else set()
        self.fields: set[str] = set()  # those of the writes that outlive the function
        self.yields = False
        for part in header(node):
            self.yields |= isinstance(part, (ast.Yield, ast.YieldFrom))
            if isinstance(part, (ast.Name, ast.Attribute, ast.Subscript)):
                name = last_name(part)
                if isinstance(part.ctx, ast.Load):
                    self.reads.add(name)
                    continue
                self.writes.add(name)
                if not (isinstance(part, ast.Name) and function.binds(name)):
                    self.fields.add(name)
                if isinstance(part, ast.Subscript):
                    self.writes.add(last_name(part.value))
        for call in self.calls:
            name = last_name(call.func)
            texts = {a.value for a in call.args if isinstance(a, ast.Constant) and isinstance(a.value, str)}
            if name in ("get", "getattr", "hasattr"):
                self.reads |= texts
            elif name in ("setattr", "next") and call.args:
                self.writes |= {last_name(call.args[0]), *texts}
            elif name in ("train", "eval"):
                self.writes.add("training")
            elif name not in READ_ONLY:
                self.writes.add(receiver_name(call))
        self.writes -= {"", "self"}
        changed = [call.func for call in self.calls if last_name(call.func) in _CHANGE_A_CONTAINER]
        changed += [
            p for p in header(node) if isinstance(p, ast.Subscript) and not isinstance(p.ctx, ast.Load)
        ]
        # A container that is changed through a parameter or an alias goes by another name elsewhere.
        self.changes_an_alias = any(
            getattr(getattr(each, "value", None), "id", "") in function.aliases for each in changed
        )


class Relevance:
    """`site` is the call that takes the step. `running` are the statements in progress."""

    def __init__(self, program: Program, running: list[tuple[Function, ast.stmt]], site: ast.Call) -> None:
        self._program, self._site = program, site
        self._facts: dict[ast.stmt, _Facts] = {}
        self._of: dict[Function, list[_Facts]] = {}
        self._variables: set[str] = set()
        self._fields: set[str] = set()
        self._indirect: set[Function] = set(program.named.get("__call__", ()))
        self.caught: set[str] = set()  # exceptions that the program raises in order to catch them
        for function, _ in running:
            self._reach(function)
        handlers = [each for name in program.signal_handlers for each in program.named.get(name, ())]
        for function in (*self._indirect, *handlers):
            self._reach(function)
        self._callees = {call: self._find(call) for facts in self._facts.values() for call in facts.calls}
        # Fields that change out of the rehearsal's sight: on a signal, or as a model counts its own calls.
        forwards = statements(node for each in program.named.get("forward", ()) for node in each.body)
        counted = (node.target for node in forwards if isinstance(node, ast.AugAssign))
        self.volatile = self.fields_written(handlers) | {
            t.attr for t in counted if isinstance(t, ast.Attribute)
        }
        self._stepping = self._spread({node for _, node in running} | self._optimizing())
        self._yielding = {up.node for facts in self._facts.values() if facts.yields for up in _upward(facts)}
        self._exiting = self._spread({node for node, facts in self._facts.items() if self._leaves(facts)})
        self.validating = self._validation_loops()
        lengths = (self._of[function] for function in program.named.get("__len__", ()))
        # The attributes on which the length of a loader may depend.
        self.sizing = _SIZING.union(*(facts.reads for function in lengths for facts in function)) - {
            "self",
            "len",
        }
        self.wanted: set[Function] = set()  # whose result is needed
        self.kept = self._keep()

    def steps(self, node: ast.stmt | Function) -> bool:
        if isinstance(node, Function):
            return any(statement in self._stepping for statement in node.body)
        return node in self._stepping

    def exits(self, function: Function) -> bool:
        return any(statement in self._exiting for statement in function.body)

    def counts(self, node: ast.stmt | Function) -> bool:
        """Whether leaving it early changes a number of steps or of batches."""
        return self.steps(node) or (
            node.is_generator if isinstance(node, Function) else node in self._yielding
        )

    def knows(self, function: Function) -> bool:
        return function in self._of

    def enters(self, function: Function) -> bool:
        return function in self.wanted or any(node in self.kept for node in function.body)

    def callees(self, call: ast.Call) -> list[Function]:
        return self._callees.get(call, [])

    def fields_written(self, functions: list[Function]) -> set[str]:
        """Attributes, keys and globals that they or their callees may assign."""
        seen = [function for function in functions if function.name != "__init__"]
        for function in seen:
            for call in (call for facts in self._of[function] for call in facts.calls):
                seen += [f for f in self.callees(call) if f not in seen and f.name != "__init__"]
        return {name for function in seen for facts in self._of[function] for name in facts.fields}

    def keeps_its_place(self, generator: Function) -> bool:
        """Whether it steers by something that outlives it, so that its passes may differ."""
        steering = (
            facts for facts in self._of[generator] if isinstance(facts.node, (ast.For, ast.While, ast.If))
        )
        return not self.fields_written([generator]).isdisjoint(
            name for facts in steering for name in facts.reads
        )

    def rewritten(self, loop: ast.For) -> set[str]:
        """Names that the loop's body assigns itself."""
        parts = (part for node in statements(loop.body) for part in header(node))
        return {last_name(part) for part in parts if isinstance(getattr(part, "ctx", None), ast.Store)}

    def _reach(self, first: Function) -> None:
        waiting = [first]
        while waiting:
            function = waiting.pop()
            if function in self._of:
                continue
            self._of[function] = []
            foreign = () if function.parent else self._program.imported
            self._variables |= function.study().difference(self._program.named, foreign)
            self._add(function.body, function, None)
            for facts in self._of[function]:
                self._fields |= facts.fields
                waiting += [each for name in facts.reads for each in self._program.named.get(name, ())]
                indirect = self._called_indirectly(facts)
                self._indirect.update(indirect)
                waiting += indirect + [each for call in facts.calls for each in self._picked(call)]
        for name in ("__iter__", "__len__"):
            for function in self._program.named.get(name, ()):
                if function not in self._of:
                    self._reach(function)

    def _called_indirectly(self, facts: _Facts) -> list[Function]:
        """Functions that the statement hands on as values, and the hooks that a `getattr` may pick."""
        named, called = self._program.named, {call.func for call in facts.calls}
        names: set[str] = set()
        methods: set[str] = set()
        for part in header(facts.node):
            if isinstance(part, ast.Lambda):
                called -= {call.func for call in calls(part)}
            if part in called or not isinstance(getattr(part, "ctx", None), ast.Load):
                continue
            if isinstance(part, ast.Name) and not (facts.function.parent and facts.function.binds(part.id)):
                names.add(part.id)
            elif isinstance(part, ast.Attribute) and not _SETTINGS.search(last_name(part.value)):
                # `corpus.train` is not the function `train`, but `engine.train` is, if that is a module.
                is_field = (
                    part.attr in self._program.fields and last_name(part.value) not in self._program.imported
                )
                (methods if is_field else names).add(part.attr)
        picks = (call.args[1] for call in facts.calls if last_name(call.func) == "getattr" and call.args[1:])
        if any(not isinstance(name, ast.Constant) for name in picks):
            names.update(filter(_HOOK.search, named))
        found = (
            each for name in names | methods for each in named.get(name, ()) if each.owner or name in names
        )
        return [each for each in found if each.name != "__init__"]

    def _picked(self, call: ast.Call) -> list[Function]:
        """What `getattr(trainer, args.mode)()` or `globals()[stage]()` may run. A layer is given data."""
        picker = call.func.value if isinstance(call.func, ast.Subscript) else call.func
        if not isinstance(picker, ast.Call) or last_name(picker.func) not in ("getattr", "globals"):
            return []
        names = [last_name(part) for part in picker.args]
        takes_data = not all(_SETTINGS.search(last_name(arg)) for arg in call.args)
        is_foreign = not (self._program.imported - self._variables).isdisjoint(names[:1])
        if takes_data or is_foreign or any(map(_HOOK.search, names)):
            return []
        named = self._program.named.values()
        return [f for each in named for f in each if bool(f.owner) == bool(names) and f.name != "__init__"]

    def _add(self, body: list[ast.stmt], function: Function, above: _Facts | None) -> None:
        for node in body:
            facts = self._facts[node] = _Facts(node, function, above)
            self._of[function].append(facts)
            for handler in getattr(node, "handlers", ()):
                self.caught |= {
                    last_name(part) for part in ast.walk(handler.type or ast.Pass())
                } - _ONLY_ERRORS
            for block in blocks(node):
                self._add(block, function, facts)

    def _find(self, call: ast.Call) -> list[Function]:
        name, imported = last_name(call.func), self._program.imported
        found = [function for function in self._program.named.get(name, ()) if function in self._of]
        if receiver_name(call) in imported - self._variables:
            return found
        is_method = isinstance(call.func, ast.Attribute)
        found = [each for each in found if each.name != name or bool(each.owner) == is_method]
        if _COMPUTES.search(name) and "scal" not in name:  # a model or a criterion trains nothing
            harmless = (
                f for f in self._indirect if not any(may_optimize(c) for x in self._of[f] for c in x.calls)
            )
            return found + [each for each in harmless if each.name == "__call__"]
        if is_method:
            is_value = name in self._fields or (receiver_name(call) == "self" and not found)
            is_value &= not _is_a_method_of_data(name)
        else:
            is_value = name in self._variables or not isinstance(call.func, ast.Name)
        picked = [function for function in self._picked(call) if function in self._of]
        return found + picked + list(self._indirect) * is_value

    def _optimizing(self) -> set[ast.stmt]:
        return {
            node
            for node, facts in self._facts.items()
            if any(
                call is self._site or may_optimize(call) or may_train_elsewhere(call) for call in facts.calls
            )
        }

    def _spread(self, seeds: set[ast.stmt]) -> set[ast.stmt]:
        """With the statements around them, and those that call their functions."""
        found: set[ast.stmt] = set()
        while seeds:
            found |= {up.node for node in seeds for up in _upward(self._facts[node])}
            functions = {self._facts[node].function for node in seeds}
            seeds = {
                node
                for node, facts in self._facts.items()
                if node not in found and any(not functions.isdisjoint(self._callees[c]) for c in facts.calls)
            }
        return found

    def _validation_loops(self) -> set[ast.stmt]:
        """The innermost loops that run a model, or go over held-out data, and take no step."""
        loops: set[ast.stmt] = set()
        for facts in self._facts.values():
            is_named = isinstance(facts.node, ast.For) and any(map(_HELD_OUT.search, facts.reads))
            if is_named or any(_MODEL.search(last_name(call.func)) for call in facts.calls):
                loop = next((up.node for up in _upward(facts) if isinstance(up.node, ast.For)), None)
                if loop and loop not in self._stepping and (is_named or not self._samples_text(loop)):
                    loops.add(loop)
        return loops

    def _samples_text(self, loop: ast.stmt) -> bool:
        """Token by token, so that a turn costs far less than a batch."""
        made = (call for node in statements([loop]) for call in self._facts[node].calls)
        return any(last_name(call.func) == "multinomial" for call in made)

    def _leaves(self, facts: _Facts) -> bool:
        node = facts.node
        if isinstance(node, ast.Raise):
            return self.ends_on_purpose(node)
        return any(last_name(call.func) in EXITS for call in facts.calls)

    def ends_on_purpose(self, node: ast.Raise) -> bool:
        name = raised_name(node)
        if not hasattr(builtins, name):
            return name in self.caught or bool(_STOPS.search(name))
        return name in ("SystemExit", "KeyboardInterrupt") or (
            name in self.caught and not name.endswith("Error")
        )

    def _keep(self) -> set[ast.stmt]:
        everything = list(self._facts.values())
        seeds = self._stepping | self.validating | self._exiting
        kept: set[ast.stmt] = set()
        names = {"__iter__", "__len__", *self.sizing}
        while seeds:
            kept |= self._spread(seeds)
            for facts in (self._facts[node] for node in kept):
                only_backward = isinstance(facts.node, ast.Expr) and "backward" in facts.reads
                if (
                    isinstance(facts.node, ast.Return)
                    and facts.function not in self.wanted
                    and not facts.calls
                ):
                    continue
                if not only_backward:
                    names |= facts.reads
                    if not isinstance(facts.node, ast.Expr) or facts.yields:
                        self.wanted.update(f for call in facts.calls for f in self._callees[call])
            self.wanted.update(f for f in self._of if f.name in names and _is_read_as_value(f))
            entered = {self._facts[node].function for node in kept}
            seeds = {
                f.node for f in everything if f.node not in kept and self._matters(f, names, kept, entered)
            }
        return kept

    def _matters(self, facts: _Facts, names: set[str], kept: set[ast.stmt], entered: set[Function]) -> bool:
        if isinstance(facts.node, (ast.Break, ast.Continue)):
            return any(up.node in kept for up in _upward(facts) if isinstance(up.node, (ast.For, ast.While)))
        if isinstance(facts.node, ast.Return) or facts.yields:
            return facts.function in self.wanted or facts.function in entered
        if facts.function.name == "__init__":
            return False
        if facts.changes_an_alias:
            return True
        # A function's own variables matter only if something else in it does.
        in_use = facts.function in entered or facts.function in self.wanted
        return not names.isdisjoint(
            facts.writes if in_use else facts.fields | (facts.writes - facts.function.study())
        )


def _is_a_method_of_data(name: str) -> bool:
    """`correct.sum()` runs no code of the program's, though a meter may have a field `sum`."""
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    return name not in ("train", "eval") and (name in READ_ONLY or hasattr(tensor, name))


def raised_name(node: ast.Raise) -> str:
    return last_name(getattr(node.exc, "func", node.exc) or ast.Pass())


def _is_read_as_value(function: Function) -> bool:
    decorators = getattr(function.node, "decorator_list", ())
    return function.name.startswith("__") or any(last_name(each).endswith("property") for each in decorators)


def _upward(facts: _Facts | None) -> list[_Facts]:
    chain = []
    while facts is not None:
        chain.append(facts)
        facts = facts.above
    return chain
