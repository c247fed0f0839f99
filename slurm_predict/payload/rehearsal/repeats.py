"""Whether the code that is starting a process may start another training after it."""

from __future__ import annotations

import ast
from types import FrameType

from .source import Program, calls, last_name, own_frames, path_to, stack, statements
from .spelling import WORDS, may_optimize, may_train_elsewhere


def launches_again(frame: FrameType) -> str:
    """Why the caller at `frame` may start another training after this one; empty if it will not."""
    names = [each.f_code.co_name for each in stack(frame)]
    if "_get_iterator" in names or "_find_and_load" in names:  # a DataLoader's workers, or an import's helper
        return ""
    files = [each.f_code.co_filename for each in stack(frame)]
    if any("concurrent/futures" in file or "/pool.py" in file for file in files):
        return "a pool of processes runs it"
    program = Program()
    for depth, each in enumerate(own_frames(frame)):
        program.read(each.f_code.co_filename)
        function = program.of_code(each.f_code)
        path = path_to(function.body, each.f_lineno, "") if function else []
        if not path:
            continue
        running = {last_name(call.func) for call in calls(path[-1][0][path[-1][1]])} & set(program.named)
        loops = [block[index] for block, index in path[:-1] if isinstance(block[index], (ast.For, ast.While))]
        called_in_loop = {last_name(call.func) for call in _calls(loops[-1:])}
        if loops and not depth and WORDS["waits"].isdisjoint(called_in_loop):
            loops.pop()  # it starts the ranks of one training
        later = [node for block, index in path for node in block[index + 1 :]]
        if loops or _trains(later, program, running, set()):
            return f"{each.f_code.co_filename}:{each.f_lineno} may start further trainings"
    return ""


def _calls(body: list[ast.stmt]) -> list[ast.Call]:
    return [call for node in statements(body) for call in calls(node)]


def _trains(body: list[ast.stmt], program: Program, running: set[str], followed: set[str]) -> bool:
    for call in _calls(body):
        name = last_name(call.func)
        if name in WORDS["launches"] or name in running or may_optimize(call) or may_train_elsewhere(call):
            return True
        if name not in followed:
            followed.add(name)
            callees = program.named.get(name, ())
            if any(_trains(function.body, program, running, followed) for function in callees):
                return True
    return False
