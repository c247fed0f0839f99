"""Control flow. Where a condition cannot be decided both paths are followed, and then merged."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from slurm_predict.script import limits
from slurm_predict.script.files import Disk, Files
from slurm_predict.script.findings import repeated
from slurm_predict.script.knowledge import FIXED
from slurm_predict.script.shell.conditions import all_of, any_of, negated
from slurm_predict.script.shell.expand import Expander, Surroundings
from slurm_predict.script.shell.state import UNKNOWN_ARG, State
from slurm_predict.script.shell.syntax import Node
from slurm_predict.script.text import SOMETHING, UNKNOWN, Arg

Step = Callable[[], object]
_PASSES_TO_SETTLE = 3  # the most passes over a loop of unknown length, to find the variables that it changes
_CAN_FAIL = ("command", "subshell", "pipeline")  # the kinds of node whose failure `set -e` acts on


class Flow(Surroundings):
    """Runs compound commands. Each kind of `Node` has a method of the same name, here or in a subclass."""

    def __init__(self, state: State, disk: Disk) -> None:
        self.disk, self.budget = disk, disk.budget
        self.words = Expander(state, disk.budget, self)
        self.parked: list[State] = []  # paths that have left by break, continue, return or exit
        self.deeper = limits.Nesting("levels of nested functions, scripts and conditions")
        self.capturing = 0  # how many pipes and redirections are taking what is printed
        self.is_tested = False  # true inside a condition, where `set -e` has no effect

    @property
    def state(self) -> State:
        return self.words.state

    @state.setter
    def state(self, state: State) -> None:
        self.words.state = state

    @property
    def files(self) -> Files:
        state = self.state
        return Files(self.disk, state.cwd, state.written, state.launch.mounts, state.stale)

    def run(self, node: Node) -> None:
        if self.state.flow is None:
            self.budget.spend()
            getattr(self, node.kind)(node)
            state = self.state
            fails = state.status is False and node.kind in _CAN_FAIL and not self.is_tested
            if fails and "errexit" in state.options and state.flow is None:
                state.flow = ("exit", 1)

    def test(self, node: Node) -> None:
        """Run a node as a condition, whose failure does not end the shell."""
        before, self.is_tested = self.is_tested, True
        self.run(node)
        self.is_tested = before

    def copy_of_state(self) -> State:
        state = self.state
        self.budget.spend(2 + (len(state.variables) + len(state.findings) + len(state.written)) // 16)
        return state.copy()

    def fork(self, *paths: Step, is_guard: bool = False) -> None:
        """Follow each path from a copy of the state, and merge their ends. Those that leave are parked.

        `is_guard` says that the paths differ only in whether something failed, as in `cd data && train`.
        """
        start, ends = self.state, []
        with self.deeper:
            for path in paths:
                self.state = start
                self.state = self.copy_of_state()
                path()
                ends.append(self.state)
        self.state = next((end for end in ends if end.flow is None), ends[0])
        self._absorb(ends, self.state.flow, is_guard)

    def land(self, since: int, *flows: str, is_guard: bool = False) -> None:
        """Merge back the paths that left by one of `flows`, out of the present one and `parked[since:]`."""
        states, self.parked = [self.state, *self.parked[since:]], self.parked[:since]
        for state in states:
            if state.flow and state.flow[0] in flows and state.flow[1] == 1:
                state.flow = None
        self.state = next((state for state in states if state.flow is None), self.state)
        self._absorb(states, None, is_guard)

    def _absorb(self, states: Sequence[State], flow: tuple[str, int] | None, is_guard: bool) -> None:
        """Merge the paths that have this `flow` into the present one, and park the others."""
        for state in states:
            if state is not self.state and state.flow == flow:
                self.state.absorb(state, is_guard)
            elif state is not self.state:
                self.parked.append(state)

    @contextmanager
    def apart(self) -> Iterator[None]:
        """A subshell. Only its files, input, output, findings and status come back."""
        outer, since, is_tested = self.state, len(self.parked), self.is_tested
        self.state = self.copy_of_state()
        with self.deeper:
            yield
        # If a path exits with success after a training, a healthy job may skip the trainings after it.
        successes = [end for end in self.parked[since:] if end.flow and end.status]
        skips = any(found.training for end in successes for found in end.findings[len(outer.findings) :])
        self._land_all(since, is_guard=not skips)
        inner, self.state, self.is_tested = self.state, outer, is_tested
        outer.stale, outer.input = inner.stale, inner.input
        outer.written, outer.findings = inner.written, inner.findings
        outer.output, outer.status = inner.output, inner.status

    def _land_all(self, since: int, is_guard: bool) -> None:
        for state in (self.state, *self.parked[since:]):
            state.flow = None
        self.land(since, is_guard=is_guard)

    def succeed(self, status: bool | None = True) -> None:
        self.state.status = status

    def sequence(self, node: Node) -> None:
        for child in node.children:
            self.run(child)

    def subshell(self, node: Node) -> None:
        with self.apart():
            self.sequence(node)

    def background(self, node: Node) -> None:
        before = len(self.state.findings)
        self.subshell(node)
        if not self.state.status:
            self.state.jobs_succeed = False
        # Only its last training stays in the background: it runs the earlier ones one after another.
        findings = self.state.findings
        for at in reversed(range(before, len(findings))):
            if findings[at].training:
                findings[at] = findings[at]._replace(background=True)
                break
        self.succeed()

    def negated_command(self, node: Node) -> None:
        self.test(node.children[0])
        self.succeed(negated(self.state.status))

    def pipeline(self, node: Node) -> None:
        output, statuses, left = self.state.output, [], []
        self.capturing += 1
        for child in node.children:
            self.state.output = ""
            with self.apart():
                self.run(child)
            statuses.append(self.state.status)
            left.append(self.state.input)
            self.state.input = Arg(self.state.output, self.words.place)
        self.capturing -= 1
        self.state.output, self.state.input = output + self.state.output, left[0]
        self.state.piped = tuple(statuses)
        if "pipefail" in self.state.options:
            self.succeed(all_of(statuses))

    def define(self, node: Node) -> None:
        self.state.functions[node.words[0].raw] = node.children[0]
        self.succeed()

    def chain(self, node: Node, start: int = 0) -> None:
        """Run commands joined by `&&` and `||`, and fork wherever a status is unknown."""
        for at in range(start, len(node.children)):
            operator = node.marks[at]  # the first command has none
            if operator and self.state.status is None and self.state.flow is None:
                paths = (partial(self._resume, node, at, status) for status in (True, False))
                self.fork(*paths, is_guard=operator == "&&" and not _asks(node.children[at - 1]))
                return
            needs_success = operator == "&&"
            if operator and self.state.status != needs_success:
                continue
            if at + 1 < len(node.children):
                self.test(node.children[at])
            else:
                self.run(node.children[at])

    def _resume(self, node: Node, at: int, status: bool) -> None:
        self.succeed(status)
        self.chain(node, at)

    def conditional(self, node: Node, start: int = 0) -> None:
        for at in range(start, len(node.children) - 1, 2):
            self.test(node.children[at])
            body = partial(self.run, node.children[at + 1])
            if self.state.status is None and not self.state.flow:
                self.fork(body, partial(self.conditional, node, at + 2))
                return
            if self.state.status or self.state.flow:
                body()  # which does nothing if the condition has left the shell or a loop
                return
        if len(node.children) % 2:
            self.run(node.children[-1])
        else:
            self.succeed()

    def case(self, node: Node) -> None:
        self._items(self.words.whole(node.words[0]).text, node.children)

    def _items(self, text: str, items: Sequence[Node]) -> None:
        """Run the item of a `case` that `text` matches, or fork over all the items that it may match."""
        paths: list[Step] = []
        for at, item in enumerate(items):
            patterns = [self.words.pattern(word.parts) for word in item.words]
            found = any_of(None if pattern is None else pattern.matches(text) for pattern in patterns)
            if found is not False:
                paths.append(partial(self._item, text, items[at:]))
            if found:
                break
        else:
            paths.append(self.succeed)
        if len(paths) == 1:
            paths[0]()
        else:
            self.fork(*paths)

    def _item(self, text: str, items: Sequence[Node]) -> None:
        """Run the first item's body, and go on to the later items where `;&` or `;;&` says so."""
        for at, item in enumerate(items):
            if item.children[0].children:
                self.sequence(item)
            else:
                self.succeed()
            if item.marks[0] == ";;&":
                with self.deeper:
                    self._items(text, items[at + 1 :])
            if item.marks[0] != ";&":
                return

    def repeat(self, node: Node) -> None:
        def goes_on() -> bool | None:
            self.test(node.children[0])
            return negated(self.state.status) if node.marks[0] == "until" else self.state.status

        self._loop(goes_on, partial(self.run, node.children[1]))

    def for_each(self, node: Node) -> None:
        name, body = node.words[0].raw, partial(self.run, node.children[0])
        if name.startswith("(("):
            self._counting_loop(node, body)
            return
        if "in" in node.marks:
            self.words.uncounted = "select" in node.marks
            values = [arg for word in node.words[1:] for arg in self.words.names(word)]
            counted = not self.words.uncounted
        else:
            values, counted = list(self.state.get("@").values.values()), self.state.get("@").counted
        values.reverse()

        def goes_on() -> bool | None:
            if not counted:
                self.words.assign_to(name, Arg(SOMETHING, node.words[0].place))
                return None
            if not values:
                return False
            self.words.assign_to(name, values.pop())
            return True

        self._loop(goes_on, body, ends=counted)

    def _counting_loop(self, node: Node, body: Step) -> None:
        """Run `for ((start; condition; step))`."""
        started = False

        def clause(at: int) -> str:
            return [*self.words.whole(node.words[0]).text.split(";"), UNKNOWN, UNKNOWN][at].strip()

        def goes_on() -> bool | None:
            nonlocal started
            self.words.arithmetic.value(clause(2 if started else 0))
            started = True
            value = self.words.arithmetic.value(clause(1) or "1")
            return None if value is None else bool(value)

        self._loop(goes_on, body)

    def _loop(self, goes_on: Callable[[], bool | None], body: Step, ends: bool = False) -> None:
        """Turn while `goes_on`. Unless a loop surely `ends`, one that stalls is given an unknown length."""
        since, first, turns = len(self.parked), len(self.state.findings), 0
        with self.deeper:
            before = dict(self.state.variables), self.state.input
            status: bool | None = True  # the status of the body's last turn
            while self.state.flow is None and (again := goes_on()) is not False:
                turns += 1
                limits.check(turns, limits.LOOP_TURNS, "turns of one loop")
                if again:
                    self._turn(body)
                    status = self.state.status
                now = dict(self.state.variables), self.state.input
                self.budget.spend(len(now[0]) // 32)
                endless = not ends and self.state.flow is None and now == before
                before = now
                escapes = not ends and turns > limits.CHOICES and len(self.parked) > since
                if again is None or endless or escapes:
                    self._unknown_turns(goes_on, body, since, first)
                    break
            else:
                self.succeed(self.state.status if self.state.flow else status)
        self.land(since, "break")
        for state in (self.state, *self.parked[since:]):
            if state.flow and state.flow[0] in ("break", "continue"):  # as in `break 2`
                state.flow = (state.flow[0], max(1, state.flow[1] - 1))

    def _turn(self, body: Step) -> None:
        since = len(self.parked)
        body()
        self.land(since, "continue")

    def _unknown_turns(self, goes_on: Step, body: Step, since: int, first: int) -> None:
        """Finish a loop of unknown length. What it changes becomes unknown, as does how often it trains."""
        start = self.state.findings[:first]
        for _ in range(_PASSES_TO_SETTLE):
            before = self.copy_of_state()
            self.state.findings = list(start)
            del self.parked[since:]
            self._turn(body)
            self._land_all(since, is_guard=True)
            goes_on()
            self.state.flow = None
            for name in self.state.variables.keys() | before.variables.keys():
                variable = self.state.get(name)
                if variable != before.get(name):  # it may go on changing
                    self.state.variables[name] = variable._replace(values={0: UNKNOWN_ARG}, counted=False)
            if self.state.variables == before.variables:
                break
        self.state.findings[first:] = repeated(self.state.findings[first:])
        self.succeed(None)


def _asks(node: Node) -> bool:
    """Whether a command ends in a question, such as a test, so that its failure is not an error."""
    if node.kind == "command":
        return node.words[0].raw in FIXED["questions"]
    return node.kind == "negated_command" or (bool(node.children) and _asks(node.children[-1]))
