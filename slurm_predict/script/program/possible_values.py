"""Works out the values that a Python expression may have, from its operators and conditions."""

import ast
import itertools
import operator
import os
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from slurm_predict.script import limits
from slurm_predict.script.program.facts import LITERAL, Fact, Key
from slurm_predict.script.program.module_index import UNKNOWN_LETTER, Binding, Scope, Spot
from slurm_predict.script.text import UNKNOWN, known

Values = list[Fact]  # all that an expression may be; each has the highest rank of what it was made from
Operation = Callable[..., Any]
DEPTH = 40
_OPERATORS: dict[type, Operation] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: lambda a, b: a**b if abs(b) < 64 else UNKNOWN,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.eq,
    ast.IsNot: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda a, b: a in b,
    ast.NotIn: lambda a, b: a not in b,
}


class Holder(NamedTuple):
    """An object that holds settings. `source` is "args", "config", or "either" if that is not known."""

    source: str
    path: Key = ()


class Made(NamedTuple):
    """A dict, or an object made by a call, as it stands in the source."""

    node: ast.Dict | ast.Call
    scope: Scope


def is_plain(value: object) -> bool:
    """Whether a value is known data, such as a number, a text or a list, and not one of the objects above."""
    return known(value) and not isinstance(value, Holder | Made | Scope)


def plain(value: object) -> object:
    return value if is_plain(value) else UNKNOWN


class PossibleValues:
    """Evaluates expressions. A node of the class `ast.Name` goes to the method `_name`, and so on."""

    def __init__(self, budget: limits.Budget) -> None:
        self.budget = budget
        self._open: list[object] = []  # what is being evaluated now, which is kept to detect cycles
        self._work = 0

    def of(self, node: ast.expr | None, scope: Scope) -> Values:
        """All the values that `node` may have. Each outermost call has its own limit on work."""
        self._work = self._work + 1 if self._open else 0
        self.budget.spend(self._work % 2)
        method = getattr(self, f"_{type(node).__name__.lower()}", None)
        if node is None or method is None or len(self._open) > DEPTH or self._work > limits.EXPRESSION_STEPS:
            return self._just(UNKNOWN, node, scope)
        self._open.append(node)
        try:
            values: Values = method(node, scope)
        finally:
            self._open.pop()
        return values if 0 < len(values) <= limits.CHOICES else self._just(UNKNOWN, node, scope)

    def single(self, node: ast.expr | None, scope: Scope) -> Any:
        """The value of `node`, or UNKNOWN if it may have several."""
        values = [fact.value for fact in self.of(node, scope)]
        return values[0] if all(value == values[0] for value in values) else UNKNOWN

    def runs(self, spot: Spot | Binding) -> bool | None:
        """Whether the conditions around a place hold, or None if that cannot be decided."""
        result: bool | None = True
        for test, wanted in spot.guards:
            values = [] if test in self._open else self.of(test, spot.scope)
            outcomes = {bool(fact.value) if is_plain(fact.value) else None for fact in values}
            if outcomes == {not wanted}:
                return False
            if outcomes != {wanted}:
                result = None
        return result

    def _just(self, value: Any, node: ast.AST | None, scope: Scope) -> Values:
        return [Fact((), value, scope.origin(node or scope.node), LITERAL)]

    def _constant(self, node: ast.Constant, scope: Scope) -> Values:
        has_unknown_part = isinstance(node.value, str) and UNKNOWN_LETTER in node.value
        is_unknown = has_unknown_part or isinstance(node.value, bytes)
        return self._just(UNKNOWN if is_unknown else node.value, node, scope)

    def _dict(self, node: ast.Dict, scope: Scope) -> Values:
        return self._just(Made(node, scope), node, scope)

    def _list(self, node: ast.List | ast.Tuple, scope: Scope) -> Values:
        if len(node.elts) >= 40:
            return []
        return self._applied(lambda *items: list(items), node.elts, node, scope)

    _tuple = _list

    def _joinedstr(self, node: ast.JoinedStr, scope: Scope) -> Values:
        parts = [part.value if isinstance(part, ast.FormattedValue) else part for part in node.values]
        return self._applied(lambda *items: "".join(map(str, items)), parts, node, scope)

    def _binop(self, node: ast.BinOp, scope: Scope) -> Values:
        def apply(a: Any, b: Any) -> Any:
            if isinstance(a, str) and isinstance(b, str) and isinstance(node.op, ast.Add | ast.Div):
                joined = a + b if isinstance(node.op, ast.Add) else os.path.join(a, b)
                return joined[:4096]
            return _OPERATORS[type(node.op)](a, b) if abs(a) < 1e18 and abs(b) < 1e18 else UNKNOWN

        return self._applied(apply, [node.left, node.right], node, scope)

    def _unaryop(self, node: ast.UnaryOp, scope: Scope) -> Values:
        function = _OPERATORS.get(type(node.op), lambda value: UNKNOWN)
        return self._applied(function, [node.operand], node, scope)

    def _compare(self, node: ast.Compare, scope: Scope) -> Values:
        operands = [node.left, *node.comparators]
        return self._applied(_OPERATORS[type(node.ops[0])], operands, node, scope)

    def _applied(self, function: Operation, nodes: list[ast.expr], node: ast.AST, scope: Scope) -> Values:
        """Apply `function` to every combination of the values that `nodes` may have."""
        results = []
        operands = [self.of(operand, scope) for operand in nodes]
        for facts in itertools.islice(itertools.product(*operands), limits.CHOICES + 1):
            values = [fact.value for fact in facts]
            try:
                value = function(*values) if all(map(is_plain, values)) else UNKNOWN
            except (TypeError, ValueError, LookupError, ArithmeticError):
                value = UNKNOWN
            lead = max(facts, key=lambda fact: fact.rank, default=self._just(None, node, scope)[0])
            results.append(lead._replace(value=value))
        return results

    def _boolop(self, node: ast.BoolOp, scope: Scope) -> Values:
        results: Values = []
        decides = isinstance(node.op, ast.Or)  # the truth value that ends the evaluation early
        for operand in node.values[:-1]:
            values = self.of(operand, scope)
            if all(is_plain(fact.value) and bool(fact.value) == decides for fact in values):
                return [fact for fact in results if is_plain(fact.value)] + values
            results += [fact for fact in values if not is_plain(fact.value) or bool(fact.value) == decides]
        last = self.of(node.values[-1], scope)
        if not decides and not any(fact.value for fact in last):
            return last  # `unknown and False` is false, whatever the unknown value is
        return results + last

    def _ifexp(self, node: ast.IfExp, scope: Scope) -> Values:
        outcome = self.runs(Binding(None, scope, ((node.test, True),), node.lineno))
        if outcome is None:
            return self.of(node.body, scope) + self.of(node.orelse, scope)
        return self.of(node.body if outcome else node.orelse, scope)

    def assigned(self, bindings: Iterable[Binding], before: Callable[[], Values]) -> Values:
        """The values that `bindings`, given last first, may leave. `before` counts if none is sure to run."""
        results: Values = []
        for binding in bindings:
            if any(binding is other for other in self._open):
                continue
            self._open.append(binding)
            runs = self.runs(binding)
            if runs is not False:
                results += self.of(binding.value, binding.scope)
            self._open.pop()
            if runs:
                return results
        return results + before()
