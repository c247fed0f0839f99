"""The functions that a running program may yet call. Names are matched by spelling, which errs wide."""

from __future__ import annotations

import ast

from . import spelling
from .source import Function, Program, blocks, calls, header, last_name, whole_of
from .spelling import PATTERNS, WORDS, receiver_name

_Targets = dict[ast.Call, list[Function]]
# What a call may run: by its name, and as a value that a variable or a field holds.
_Callees = tuple[list[Function], list[Function]]


class Facts:
    """What one statement reads, writes and calls, apart from the statements under it."""

    def __init__(self, node: ast.stmt, function: Function, around: list[Facts]) -> None:
        self.node, self.function = node, function
        self.upward: list[Facts] = [self, *around]  # itself, and then the statements around it
        self.calls = calls(node)
        self.reads: set[str] = set()
        self.writes = {node.name} if isinstance(node, (ast.FunctionDef, ast.ClassDef)) else set()
        self.fields: set[str] = set()  # those of the writes that outlive the function
        self.foreign: set[str] = set()  # those of the fields that are not of `self`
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
                    holder = getattr(part, "value", part)
                    if getattr(holder, "id", "") in function.aliases:
                        self.foreign.add(name)
                if isinstance(part, ast.Subscript):
                    self.writes |= _tables_written(part)
        for call in self.calls:
            name = last_name(call.func)
            texts = {a.value for a in call.args if isinstance(a, ast.Constant) and isinstance(a.value, str)}
            if name in ("get", "getattr", "hasattr"):
                self.reads |= texts
            elif name in ("setattr", "next", "shuffle", *WORDS["resizes_a_list"]) and call.args:
                self.writes |= {last_name(call.args[0]), receiver_name(call), *texts}
            elif name == "update" and receiver_name(call) == "OmegaConf" and call.args:
                self.writes.add(last_name(call.args[0]))
            elif name in ("train", "eval"):
                self.writes.add("training")
            elif name not in WORDS["read_only"]:
                self.writes.add(receiver_name(call))
                self.fields |= spelling.keys_updated(call)
        self.writes |= self.fields
        self.writes -= {"", "self"}
        changed = [call.func for call in self.calls if last_name(call.func) in WORDS["changes_a_container"]]
        subscripts = (part for part in header(node) if isinstance(part, ast.Subscript))
        changed += [part for part in subscripts if not isinstance(part.ctx, ast.Load)]
        if isinstance(node, ast.AugAssign) and isinstance(node.value, (ast.List, ast.ListComp)):
            changed.append(ast.Starred(node.target))  # wrapped, so that the list is its `value` too
            self.reads.add(last_name(node.target))
        # A container that is changed through a parameter or an alias goes by another name elsewhere.
        holders = {getattr(getattr(each, "value", None), "id", "") for each in changed}
        has_alias = not holders.isdisjoint((*function.aliases, *function.origins))
        self.changes_an_alias = has_alias or any(map(_sets_any_field, self.calls))


class CallGraph:
    """`roots` are the functions in progress, and those that may be called without being named."""

    def __init__(self, program: Program, roots: list[Function]) -> None:
        self._program = program
        self._facts: dict[ast.stmt, Facts] = {}
        self._of: dict[Function, list[Facts]] = {}
        self._variables: set[str] = set()
        self._fields: set[str] = set()
        self._indirect: set[Function] = set(program.named.get("__call__", ()))
        self.caught: set[str] = set()  # exceptions that the program raises in order to catch them
        for function in roots:
            self._reach(function)
        self._handlers = [each for name in program.signal_handlers for each in program.named.get(name, ())]
        for function in (*self._indirect, *self._handlers):
            self._reach(function)
        made = ((call, facts.function) for facts in self._facts.values() for call in facts.calls)
        self._found = {call: self._find(call, caller) for call, caller in made}
        self._named = {call: named for call, (named, _) in self._found.items()}
        self._callees = {call: named + held for call, (named, held) in self._found.items()}

    def knows(self, function: Function) -> bool:
        return function in self._of

    def callees(self, call: ast.Call) -> list[Function]:
        return self._callees.get(call, [])

    def named(self, call: ast.Call) -> list[Function]:
        return self._named.get(call, [])

    def _calls_of(self, function: Function) -> list[ast.Call]:
        return [call for facts in self._of[function] for call in facts.calls]

    def fields_written(self, functions: list[Function]) -> set[str]:
        """The attributes, keys and globals that these functions, or any that they call, may assign."""
        seen = list(functions)
        for function in seen:
            for call in self._calls_of(function):
                if function.name != "__init__":
                    seen += [f for f in self.callees(call) if f not in seen]
        every = (facts for function in seen for facts in self._of[function])
        return {name for f in every for name in (f.foreign if f.function.name == "__init__" else f.fields)}

    def _reach(self, first: Function) -> None:
        waiting = [first]
        while waiting:
            function = waiting.pop()
            if function in self._of:
                continue
            self._program.check_deadline()
            self._of[function] = []
            foreign = () if function.parent else self._program.imported
            self._variables |= function.study().difference(self._program.named, foreign)
            self._add(function.body, function, [])
            decorators = (getattr(each, "func", each) for each in function.decorators)
            waiting += [f for each in decorators for f in self._program.named.get(last_name(each), ())]
            for facts in self._of[function]:
                self._fields |= facts.fields
                names = facts.reads.union(*(self._program.parents.get(name, ()) for name in facts.reads))
                waiting += [each for name in names for each in self._program.named.get(name, ())]
                indirect = self._called_indirectly(facts)
                self._indirect.update(indirect)
                waiting += indirect + [each for call in facts.calls for each in self._picked(call, function)]
        for name in ("__iter__", "__len__"):
            for function in self._program.named.get(name, ()):
                if function not in self._of:
                    self._reach(function)

    def _called_indirectly(self, facts: Facts) -> list[Function]:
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
            elif isinstance(part, ast.Attribute) and not PATTERNS["settings"].search(last_name(part.value)):
                # `corpus.train` is not the function `train`, but `engine.train` is, if that is a module.
                is_of_a_module = last_name(part.value) in self._program.imported
                is_field = part.attr in self._program.fields and not is_of_a_module
                (methods if is_field else names).add(part.attr)
        picks = (call.args[1] for call in facts.calls if last_name(call.func) == "getattr" and call.args[1:])
        if any(not isinstance(name, ast.Constant) for name in picks):
            names.update(filter(PATTERNS["hook"].search, named))
        found = [each for name in names for each in named.get(name, ())]
        found += [each for name in methods - names for each in named.get(name, ()) if each.owner]
        return [each for each in found if each.name != "__init__"]

    def _picked(self, call: ast.Call, caller: Function) -> list[Function]:
        """What `getattr(trainer, args.mode)()` or `globals()[stage]()` may run, unless it is given data."""
        picker = call.func.value if isinstance(call.func, ast.Subscript) else call.func
        picker = caller.results.get(getattr(picker, "id", ""), picker)
        if not isinstance(picker, ast.Call) or last_name(picker.func) not in ("getattr", "globals"):
            return []
        names = [last_name(part) for part in picker.args]
        takes_data = not all(PATTERNS["settings"].search(last_name(arg)) for arg in call.args)
        is_foreign = not (self._program.imported - self._variables).isdisjoint(names[:1])
        if takes_data or is_foreign or any(map(PATTERNS["hook"].search, names)):
            return []
        named = self._program.named.values()
        return [f for each in named for f in each if bool(f.owner) == bool(names) and f.name != "__init__"]

    def _add(self, body: list[ast.stmt], function: Function, around: list[Facts]) -> None:
        for node in body:
            facts = self._facts[node] = Facts(node, function, around)
            self._of[function].append(facts)
            for handler in getattr(node, "handlers", ()):
                names = map(last_name, ast.walk(handler.type or ast.Pass()))
                self.caught |= set(names) - WORDS["only_errors"]
            for block in blocks(node):
                self._add(block, function, facts.upward)

    def _find(self, call: ast.Call, caller: Function) -> _Callees:
        self._program.check_deadline()
        name, imported = last_name(call.func), self._program.imported
        found = [function for function in self._program.named.get(name, ()) if function in self._of]
        if receiver_name(call) in imported - self._variables:
            return found, []
        is_method = isinstance(call.func, ast.Attribute)
        found = [each for each in found if each.name != name or bool(each.owner) == is_method]
        if receiver_name(call) == "self" and caller.owner not in self._program.bases:
            found = [each for each in found if each.owner == caller.owner] or found
        computes = PATTERNS["model"].search(name) or PATTERNS["like_a_model"].search(name)
        if computes and "scal" not in name:  # a model or a criterion trains nothing
            callables = (each for each in self._indirect if each.name == "__call__")
            return found, [f for f in callables if not any(map(spelling.may_optimize, self._calls_of(f)))]
        if is_method:
            is_value = name in self._fields or (receiver_name(call) == "self" and not found)
            is_value &= not spelling.is_a_method_of_data(name)
        else:
            is_value = name in self._variables or not isinstance(call.func, ast.Name)
        picked = [function for function in self._picked(call, caller) if function in self._of]
        return found + picked, [each for each in self._indirect if is_value and _accepts(each, call)]

    def _spread(self, seeds: set[ast.stmt], callees: _Targets | None = None) -> set[ast.stmt]:
        """The `seeds`, the statements around them, and all statements that lead to them through calls."""
        found: set[ast.stmt] = set()
        callees = callees or self._callees
        while seeds:
            self._program.check_deadline()
            found |= {up.node for node in seeds for up in self._facts[node].upward}
            functions = {self._facts[node].function for node in seeds}
            seeds = {
                node
                for node, facts in self._facts.items()
                if node not in found and any(not functions.isdisjoint(callees[c]) for c in facts.calls)
            }
        return found


def _tables_written(target: ast.Subscript) -> set[str]:
    """`a[key] = ...` changes `a`, and so does `vars(a)[key] = ...`."""
    table = target.value
    if last_name(getattr(table, "func", table)) in ("__dict__", "vars"):
        return {last_name(table), last_name(whole_of(table) or target)}
    return {last_name(table)}


def _sets_any_field(call: ast.Call) -> bool:
    name = last_name(call.func)
    of_all = receiver_name(call) == "self" or isinstance(getattr(call.func, "value", None), ast.Call)
    return name == "setattr" or (name == "update" and of_all)


def _accepts(function: Function, call: ast.Call) -> bool:
    """Whether the call could be one of this function. A partial may supply what it lacks."""
    given = [arg for arg in call.args if not isinstance(arg, ast.Starred)]
    takes_the_rest = len(given) <= len(function.positional) or function.signature.vararg
    keywords = {keyword.arg for keyword in call.keywords}
    takes_the_keywords = function.signature.kwarg or keywords <= {None, *function.parameters}
    return bool(function.decorators or (takes_the_rest and takes_the_keywords))
