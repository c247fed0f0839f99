"""Which configuration files a program reads, and how it joins them with its options."""

import ast
import os
import re
from collections.abc import Iterator, Mapping, Sequence

from slurm_predict.script.knowledge import FIXED
from slurm_predict.script.program.facts import CONFIG, FORCED, Fact, Invocation
from slurm_predict.script.program.formats import ENDINGS, Table, ending_of
from slurm_predict.script.program.module_index import Spot, argument, dotted, entries
from slurm_predict.script.program.tracing import Evaluator, holds_settings
from slurm_predict.script.text import UNKNOWN, Arg, tokens

Names = Mapping[str, frozenset[str]]
_HYDRA_FLAGS = {"config_path": "path", "cp": "path", "config_name": "name", "cn": "name", "config_dir": "dir"}


def named_files(options: Sequence[Fact], operands: Sequence[Arg], names: Names) -> Iterator[tuple[str, str]]:
    """The configuration files that the arguments name, as pairs of an option's name and a path."""
    has_other_arguments = bool(options) or len(operands) > 1
    for arg in operands:
        is_likely_data = arg.text.endswith(".json") and has_other_arguments
        if (ending_of(arg.text) and not is_likely_data) or arg.text.endswith(FIXED["other_formats"]):
            yield "config", arg.text
    for fact in options:
        if str(fact.value).endswith((".gin", ".jsonnet")):
            yield "config", str(fact.value)
        option, labels = fact.key[-1], tokens(fact.key[-1])
        # `--model.config` configures only a part, but torchtitan's `--job.config_file` configures the whole.
        is_of_a_part = fact.key[:-1] not in ((), ("job",))
        if is_of_a_part or not labels & names["config"] or labels & names["elsewhere"]:
            continue
        for name in fact.value if isinstance(fact.value, list) else [fact.value]:
            if not isinstance(name, str) or (name.endswith(".json") and labels & names["not_settings"]):
                continue
            if ending_of(name):
                yield option, name
            elif name and option in FIXED["always_a_file"]:
                yield option, name if re.search(r"\.[a-zA-Z]{2,7}$", name) else f"{name}.yaml"


def opened_files(code: Evaluator, names: Names) -> Iterator[tuple[str, str]]:
    """The configuration files that the source opens itself, in the same form as `named_files`."""
    for spot in code.program.spots:
        if not spot.name.endswith(FIXED["openers"]) or spot.loops:
            continue
        name = code.single(spot.argument(None, 0), spot.scope)
        is_read = str(getattr(spot.argument("mode", 1), "value", "r")).startswith("r")
        if isinstance(name, str) and name.endswith(ENDINGS) and is_read and code.runs(spot) is not False:
            labels = tokens(os.path.splitext(name)[0])
            if (not name.endswith(".json") or labels & names["config"]) and UNKNOWN not in name:
                yield "config", name


def hydra_start(call: Invocation, code: Evaluator | None, flags: Table) -> tuple[list[str], str] | None:
    """For a Hydra program, return its configuration folders and the name of its first file."""
    mains = code.program.called("main") if code else ()
    spot = next((spot for spot in mains if spot.name == "hydra.main"), None)
    given = {what: str(flags[flag,].value) for flag, what in _HYDRA_FLAGS.items() if (flag,) in flags}
    if spot is None and not ("name" in given and len(given) > 1):
        return None
    below_root = ""  # "conf" in `config_path=str(ROOT / "conf")`
    for at, what in enumerate(("path", "name")):
        if spot and code and (node := spot.argument(f"config_{what}", at)):
            given.setdefault(what, str(code.single(node, spot.scope) or ""))
            texts = [part.value for part in ast.walk(node) if isinstance(part, ast.Constant)]
            if what == "path" and len(texts) == 1:
                below_root = str(texts[0])
    home = os.path.dirname(spot.scope.document.path if spot else call.files.path(call.name))
    folders = [call.files.path(given.get("path", "."), home)]
    if below_root and UNKNOWN in given["path"]:
        roots = dict.fromkeys((call.files.cwd, home, os.path.dirname(home)))
        found = [call.files.path(below_root, root) for root in roots if call.files.mode(below_root, root)]
        if len(found) == 1:
            folders = found
    if "dir" in given:
        folders.append(call.files.path(given["dir"]))
    return folders, given.get("name", "")


def how_joined(spot: Spot) -> str:
    """How this call or loop joins a configuration file with the options, or "" if it does not.

    "defaults"   the file gives the options' defaults
    "by option"  the same, but only a file that an option names can do so
    "over"       the file overrides the options
    "maybe"      the file overrides them under a condition that is not understood
    "under"      every option that has a value overrides the file
    """
    if isinstance(spot.node, ast.For):
        items = spot.node.iter
        is_over_options = isinstance(items, ast.Call) and _is_options(getattr(items.func, "value", None))
        return "under" if is_over_options and any(map(_fills_a_table, ast.walk(spot.node))) else ""
    last, first = spot.name.rpartition(".")[2], argument(spot.node, None, 0)
    if spot.name.startswith("configargparse."):
        return "by option"
    if last == "set_defaults" and any(item.arg is None for item in spot.node.keywords):
        return "defaults"
    if last == "update" and _is_options(getattr(spot.node.func, "value", None)):
        is_written_out = isinstance(first, ast.Dict) or (first is None and "" not in entries(spot.node))
        return "" if is_written_out else "over"
    if last == "update" and _is_options(first) and holds_settings(spot.name.rpartition(".")[0]):
        return "" if "wandb" in spot.name else "under"
    if last != "setattr" or not spot.loops or not dotted(first).endswith(("args", "opt")):
        return ""
    test = spot.guards[-1][0]
    text = "hasattr" if test is None else ast.unparse(test)
    if "argv" in text or "default" in text:
        return "defaults"
    if "getattr" in text and text.endswith("is None"):
        return "under"
    return "over" if text.startswith("hasattr") and " and " not in text else "maybe"


def how_merged(node: ast.expr | None) -> str:
    """Like `how_joined`, for `{**vars(args), **table}` and `vars(args) | table` in either order."""
    parts: list[ast.expr] = []
    if isinstance(node, ast.Dict):
        parts = [value for key, value in zip(node.keys, node.values, strict=True) if key is None]
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        parts = [node.left, node.right]
    if len(parts) < 2:
        return ""
    if _is_options(parts[-1]):
        return "under"
    return "over" if _is_options(parts[-2]) else ""


def rewritten(code: Evaluator, names: Names) -> int:
    """The lowest rank that can be believed, given how the source changes its parsed options."""
    floor, program = 0, code.program
    for spot in program.called("parse_args", "parse_known_args"):
        if spot.argument("namespace", 1):
            floor = max(floor, CONFIG)
        for later in spot.scope.bindings.get(spot.target, ()):
            if later.line <= spot.node.lineno or code.runs(later) is False:
                continue
            called = getattr(later.value, "func", None)
            if isinstance(later.value, ast.Subscript) or dotted(called) in ("torch.load", "pickle.load"):
                if dotted(later.value) != f"{spot.target}.":  # `args = args[0]` replaces nothing
                    floor = FORCED
            elif tokens(dotted(called)) & names["rewrites"] and code.single(called, later.scope) == UNKNOWN:
                floor = max(floor, CONFIG)
    for target, binding in program.stores.get("", ()):  # as in `vars(args)[key] = value`
        in_main = binding.scope.module is program.main
        if target in ("args.", "opt.") and in_main and code.runs(binding) is not False:
            return max(floor, CONFIG)
    return floor


def takes_a_table(spot: Spot) -> bool:
    """Whether this is `config.update(other)`, where `other` is neither a literal nor the options."""
    first = spot.argument(None, 0)
    is_other = first is not None and not isinstance(first, ast.Dict) and not _is_options(first)
    return is_other and spot.name.lower() in ("config.update", "cfg.update", "hparams.update")


def _is_options(node: ast.AST | None) -> bool:
    """Whether this is the parsed options as a dict: `vars(args)` or `args.__dict__`."""
    if isinstance(node, ast.Call) and dotted(node.func) == "vars":
        return dotted(argument(node, None, 0)) != "self"
    return dotted(node).endswith(".__dict__") and dotted(node) != "self.__dict__"


def _fills_a_table(node: ast.AST) -> bool:
    if isinstance(node, ast.Call) and dotted(node.func) == "setattr":
        return holds_settings(dotted(argument(node, None, 0)))
    is_store = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
    return is_store and holds_settings(dotted(node).rstrip("."))
