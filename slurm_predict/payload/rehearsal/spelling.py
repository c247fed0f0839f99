"""What the spelling of a name or a call says of it."""

from __future__ import annotations

import ast
import configparser
import os
import re
import sys

from .source import header, last_name

_VOCABULARY = configparser.ConfigParser(interpolation=None)
_VOCABULARY.read(os.path.join(os.path.dirname(__file__), "vocabulary.ini"), encoding="utf-8")
WORDS = {name: frozenset(text.split()) for name, text in _VOCABULARY["words"].items()}
PATTERNS = {name: re.compile(text) for name, text in _VOCABULARY["patterns"].items()}


def receiver_name(call: ast.Call) -> str:
    return last_name(call.func.value) if isinstance(call.func, ast.Attribute) else ""


def may_optimize(call: ast.Call) -> bool:
    name = last_name(call.func)
    return name == "backward" or (
        name in ("step", "optimizer_step")
        and not PATTERNS["no_optimizer"].search(receiver_name(call))
        and "unpacked" not in vars(call)
    )


def surely_optimizes(call: ast.Call) -> bool:
    """Unlike the `step` of a recurrent cell, an optimizer's takes no data."""
    is_plain = not call.args or last_name(call.func) == "backward"
    return may_optimize(call) and (is_plain or bool(re.search("opt|scal", receiver_name(call))))


def may_train_elsewhere(call: ast.Call) -> bool:
    """By its name, a whole training in code that cannot be read, or in another process."""
    name = last_name(call.func)
    if name in WORDS["starts_process"] and receiver_name(call) in ("", "os", "subprocess", "sp"):
        if re.search("python|executable|torchrun|train|cmd|command", ast.dump(call)):
            return True
        return isinstance(call.func, ast.Attribute) and not _is_a_chore(call)
    if name in WORDS["runs_source"] or (name == "run" and PATTERNS["trainer"].search(receiver_name(call))):
        return True
    if "skorch" in sys.modules and PATTERNS["cross_validates"].search(name):
        return True
    if name == "train" and isinstance(call.func, ast.Attribute):  # mostly a module's mode
        receiver = receiver_name(call)
        is_trainer = PATTERNS["trainer"].search(receiver) and not PATTERNS["network"].search(receiver)
        return bool(is_trainer) or len(call.args) + len(call.keywords) > 1
    fits_no_network = name == "fit" and PATTERNS["no_network"].search(ast.dump(call.func))
    return bool(PATTERNS["whole_training"].match(name)) and not fits_no_network


def _is_a_chore(call: ast.Call) -> bool:
    parts = (part for arg in call.args[:1] for part in header(arg))
    words = (part for part in parts if isinstance(part, (ast.Constant, ast.Name)))
    return bool(PATTERNS["chore"].match(str(getattr(next(words, None), "value", ""))))


def keys_updated(call: ast.Call) -> set[str]:
    """The keys that a call of `update` sets, unless it is made on a log, a meter or the like."""
    if last_name(call.func) != "update" or PATTERNS["record"].search(receiver_name(call)):
        return set()
    written = (getattr(key, "value", None) for arg in call.args for key in getattr(arg, "keys", ()))
    return {key for key in (*written, *(each.arg for each in call.keywords)) if type(key) is str}


def is_property(node: ast.AST) -> bool:
    return any(last_name(each).endswith("property") for each in getattr(node, "decorator_list", ()))


def is_a_method_of_data(name: str) -> bool:
    """`correct.sum()` runs no code of the program's, though a meter may have a field `sum`."""
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    return name not in ("train", "eval") and (name in WORDS["read_only"] or hasattr(tensor, name))
