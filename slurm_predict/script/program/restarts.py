"""What a training program does when it is interrupted and started again with the same arguments."""

import ast
import os
import re
from collections.abc import Sequence
from functools import lru_cache

from slurm_predict.records.job import Origin
from slurm_predict.resources import shipped_table
from slurm_predict.script.knowledge import FILE, FIXED
from slurm_predict.script.program.local_modules import LocalProgram
from slurm_predict.script.program.module_index import Scope, argument, dotted
from slurm_predict.script.text import tokens

_MOST_NAMES_FOLLOWED = 4


@lru_cache(maxsize=64)  # every turn of a loop asks about the same source
def resumes_unasked(source: str) -> bool:
    """Whether the source looks for a checkpoint and loads it, without a setting that asks for that."""
    signs = {name for name, sign in shipped_table(FILE)["fixed_resuming"].items() if re.search(sign, source)}
    restores = signs >= {"loads", "takes_a_position", "looks_first"}
    return "finds_its_last" in signs or (restores and "asks_first" not in signs)


def names_its_latest(value: object, arguments: Sequence[str]) -> bool:
    """Whether the value of a setting such as `--resume` follows the checkpoints that the run writes."""
    if not isinstance(value, str):
        return value == 1
    name = os.path.basename(value.rstrip("/"))
    if tokens(name) & set(FIXED["latest"]):
        return True
    # In `--output out --resume out/checkpoint.pth` the run overwrites the file that it starts from.
    given = [word.rpartition("=")[2].rstrip("/") for word in arguments]
    if "/" in value and os.path.dirname(value) in given and not re.search(r"\d", name):
        return True
    return given.count(value.rstrip("/")) > 1  # as in Megatron's `--save out --load out`


def unguarded_mkdir(program: LocalProgram) -> Origin | None:
    """Where the main module makes a folder of a fixed name, and would raise if it were there already."""
    if "rmtree" in program.uses:
        return None
    for spot in program.called("mkdir", "makedirs"):
        call = spot.call
        if spot.scope.module != program.main or spot.guards or argument(call, "exist_ok", 2):
            continue
        if spot.name in ("os.mkdir", "os.makedirs"):
            path = argument(call, None, 0)
        elif isinstance(call.func, ast.Attribute) and not call.args:
            path = call.func.value
        else:
            continue
        if path and _is_fixed(path, spot.scope, program) and not _is_caught(call, spot.scope):
            return program.main.origin(call)
    return None


def _is_caught(call: ast.Call, scope: Scope) -> bool:
    handlers = (node for node in ast.walk(scope.node) if isinstance(node, ast.Try | ast.With))
    return any(node.lineno <= call.lineno <= (node.end_lineno or 0) for node in handlers)


def _is_fixed(path: ast.expr, scope: Scope, program: LocalProgram, depth: int = 0) -> bool:
    """Whether a path is built from constants and the program's arguments alone."""
    parts: Sequence[ast.expr | None]
    match path:
        case ast.Constant():
            return True
        case ast.Attribute(value=ast.Name(id="args"), attr=name):
            return not program.stores.get(name.lower())
        case ast.Name(id=name) if depth < _MOST_NAMES_FOLLOWED:
            bindings = scope.bindings.get(name) or scope.module.bindings.get(name, [])
            parts, depth = [binding.value for binding in bindings], depth + 1
        case ast.Call() if dotted(path.func) in ("Path", "pathlib.Path", "os.path.join", "str"):
            parts = path.args
        case ast.BinOp():
            parts = [path.left, path.right]
        case ast.JoinedStr():
            parts = [part.value if isinstance(part, ast.FormattedValue) else part for part in path.values]
        case _:
            return False
    return bool(parts) and all(part and _is_fixed(part, scope, program, depth) for part in parts)
