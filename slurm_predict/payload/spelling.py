"""What the spelling of a call says of it."""

from __future__ import annotations

import ast
import re
import sys

from .source import last_name

READ_ONLY = frozenset({
    "avg", "cpu", "cuda", "detach", "dim", "endswith", "eval", "exists", "float", "format", "get", "item",
    "items", "join", "keys", "len", "lower", "max", "mean", "min", "numel", "numpy", "parameters", "size",
    "set_epoch", "split", "startswith", "state_dict", "sum", "to", "tolist", "train", "values", "view",
    "zero_grad",
})  # fmt: skip
EXITS = frozenset({"exit", "_exit", "quit"})
_TRAINS = re.compile(
    r"_?(run_|do_|re)?(train|training|fit|learn|fine_?tune|fit_one_cycle)(_(model|loop|epoch))?$"
)
_TRAINER = re.compile("train|learn|runner|engine|solver|agent", re.IGNORECASE)
_NETWORK = re.compile("(module|model|net|network)$", re.IGNORECASE)
_NO_NETWORK = re.compile("scaler|clf|pca|kmeans|knn|regression|svc|tsne|umap|encoder", re.IGNORECASE)
_NO_OPTIMIZER = re.compile("sched|env|stop|prof|lr|warm|ema|bar", re.IGNORECASE)
_STARTS_PROCESS = frozenset(
    {"system", "run", "call", "check_call", "check_output", "Popen", "execv", "execvp"}
)
MODEL = re.compile(r"(^|_)(model|net|network|encoder|generator|forward)($|_)", re.IGNORECASE)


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
        receiver = receiver_name(call)
        is_trainer = _TRAINER.search(receiver) and not _NETWORK.search(receiver)
        return bool(is_trainer) or len(call.args) + len(call.keywords) > 1
    return bool(_TRAINS.match(name)) and not (name == "fit" and _NO_NETWORK.search(ast.dump(call.func)))


def is_a_method_of_data(name: str) -> bool:
    """`correct.sum()` runs no code of the program's, though a meter may have a field `sum`."""
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    return name not in ("train", "eval") and (name in READ_ONLY or hasattr(tensor, name))
