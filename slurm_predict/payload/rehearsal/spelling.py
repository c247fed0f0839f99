"""What the spelling of a call says of it."""

from __future__ import annotations

import ast
import re
import sys

from .source import header, last_name

READ_ONLY = frozenset({
    "avg", "cpu", "cuda", "detach", "dim", "endswith", "eval", "exists", "float", "format", "get", "item",
    "items", "join", "keys", "len", "lower", "max", "mean", "min", "numel", "numpy", "parameters", "size",
    "set_epoch", "split", "startswith", "state_dict", "sum", "to", "tolist", "train", "values", "view",
    "zero_grad",
})  # fmt: skip
RESIZES_A_LIST = frozenset({"heappop", "heappush", "insort", "insort_left", "insort_right"})
CHANGES_A_CONTAINER = frozenset(
    {"add", "append", "clear", "extend", "insert", "pop", "popleft", "remove", "update"}
)
EXITS = frozenset({"exit", "_exit", "quit"})
_TRAINS = re.compile(
    r"_?(run_|do_|re)?(train|training|(partial_)?fit|learn|fine_?tune|fit_one_cycle)(_(model|loop|epoch))?$"
)
_TRAINER = re.compile("train|learn|runner|engine|solver|agent", re.IGNORECASE)
_NETWORK = re.compile("(module|model|net|network)$", re.IGNORECASE)
_NO_NETWORK = re.compile("scaler|clf|pca|kmeans|knn|regression|svc|tsne|umap|encoder", re.IGNORECASE)
_NO_OPTIMIZER = re.compile("sched|env|stop|prof|lr|warm|ema|bar", re.IGNORECASE)
_STARTS_PROCESS = frozenset(
    {"system", "run", "call", "check_call", "check_output", "Popen", "execv", "execvp"}
)
_RUNS_SOURCE = frozenset({"exec", "run_module", "run_path"})
_CROSS_VALIDATES = re.compile("^cross_val|^permutation_test|(learning|validation)_curve$")
_RECORD = re.compile("log|met(er|ric)|stats|result|info|bar|out|summary|row|ckpt|checkpoint", re.IGNORECASE)
_CHORE = re.compile(
    r"(cat|cp|df|du|echo|ffmpeg|free|git|gzip|hostname|ln|ls|mkdir|mv|nvidia-smi|rm|rsync|tar|touch|zip)\b"
)
SETTINGS = re.compile("^(args|opts?|flags|hparams|params|conf|config|cfg)$", re.IGNORECASE)
MODEL = re.compile(r"(^|_)(model|net|network|encoder|generator|forward)($|_)", re.IGNORECASE)


def receiver_name(call: ast.Call) -> str:
    return last_name(call.func.value) if isinstance(call.func, ast.Attribute) else ""


def may_optimize(call: ast.Call) -> bool:
    name = last_name(call.func)
    return name == "backward" or (
        name in ("step", "optimizer_step")
        and not _NO_OPTIMIZER.search(receiver_name(call))
        and "unpacked" not in vars(call)
    )


def surely_optimizes(call: ast.Call) -> bool:
    """Unlike the `step` of a recurrent cell, an optimizer's takes no data."""
    is_plain = not call.args or last_name(call.func) == "backward"
    return may_optimize(call) and (is_plain or bool(re.search("opt|scal", receiver_name(call))))


def may_train_elsewhere(call: ast.Call) -> bool:
    """By its name, a whole training in code that cannot be read, or in another process."""
    name = last_name(call.func)
    if name in _STARTS_PROCESS and receiver_name(call) in ("", "os", "subprocess", "sp"):
        if re.search("python|executable|torchrun|train|cmd|command", ast.dump(call)):
            return True
        return isinstance(call.func, ast.Attribute) and not _is_a_chore(call)
    if name in _RUNS_SOURCE or (name == "run" and _TRAINER.search(receiver_name(call))):
        return True
    if "skorch" in sys.modules and _CROSS_VALIDATES.search(name):
        return True
    if name == "train" and isinstance(call.func, ast.Attribute):  # mostly a module's mode
        receiver = receiver_name(call)
        is_trainer = _TRAINER.search(receiver) and not _NETWORK.search(receiver)
        return bool(is_trainer) or len(call.args) + len(call.keywords) > 1
    return bool(_TRAINS.match(name)) and not (name == "fit" and _NO_NETWORK.search(ast.dump(call.func)))


def _is_a_chore(call: ast.Call) -> bool:
    parts = (part for arg in call.args[:1] for part in header(arg))
    words = (part for part in parts if isinstance(part, (ast.Constant, ast.Name)))
    return bool(_CHORE.match(str(getattr(next(words, None), "value", ""))))


def keys_updated(call: ast.Call) -> set[str]:
    """The keys that a call of `update` sets, unless it is made on a log, a meter or the like."""
    if last_name(call.func) != "update" or _RECORD.search(receiver_name(call)):
        return set()
    written = (getattr(key, "value", None) for arg in call.args for key in getattr(arg, "keys", ()))
    return {key for key in (*written, *(each.arg for each in call.keywords)) if type(key) is str}


def is_property(node: ast.AST) -> bool:
    return any(last_name(each).endswith("property") for each in getattr(node, "decorator_list", ()))


def is_a_method_of_data(name: str) -> bool:
    """`correct.sum()` runs no code of the program's, though a meter may have a field `sum`."""
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    return name not in ("train", "eval") and (name in READ_ONLY or hasattr(tensor, name))
