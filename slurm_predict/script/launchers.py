"""What a launcher is told: its options, the command that it runs, and the processes and GPUs for that."""

import itertools
import os
import re
from collections.abc import Mapping, Sequence

from slurm_predict.records.job import Request
from slurm_predict.resources import shipped_table, shipped_words
from slurm_predict.script.environment import node_count
from slurm_predict.script.knowledge import FILE, FIXED, Lists
from slurm_predict.script.shell.state import UNKNOWN_ARG, UNSET, State, Variable
from slurm_predict.script.text import UNKNOWN, Arg, Place, known

_PYTHON = re.compile(r"(?:i?python|pypy)[\d.]*")
_OPTION_ROLES = (*FIXED["counts"], "chdir", "mounts", "env", "image", "unset", "valued")
_COMMON_ROLES: dict[str, str] = shipped_table(FILE)["fixed_options"]

Option = tuple[str, str, Arg]  # role, name and value
Given = tuple[Arg, int | None]  # the word that says how many GPUs, and the count
_STEP_VARIABLES = shipped_words("slurm.toml", "step_variables")
_TORCHRUN_VARIABLES = {"per_node": "PET_NPROC_PER_NODE", "nodes": "PET_NNODES"}


def is_python(text: str) -> bool:
    return bool(_PYTHON.fullmatch(os.path.basename(text)))


def is_program(text: str, launchers: Mapping[str, Lists]) -> bool:
    """Whether a word looks like an interpreter, a launcher or a script. No file is opened."""
    name = os.path.basename(text)
    is_launcher = name in launchers or f"{name}.launch" in launchers or f"{name}.exec" in launchers
    is_interpreter = is_python(text) or name in FIXED["shells"]
    return "=" not in text and (is_interpreter or is_launcher or name.endswith((".py", ".sh")))


def find_launcher(args: Sequence[Arg], launchers: Mapping[str, Lists]) -> tuple[str, list[Arg]] | None:
    """The launcher's name in the table, and the words after it. Options may stand before a subcommand."""
    name = os.path.basename(args[0].text)
    at = next((at for at, arg in enumerate(args) if at and not arg.text.startswith("-")), 0)
    if at and f"{name}.{args[at].text}" in launchers:
        return f"{name}.{args[at].text}", list(args[at + 1 :])
    return (name, list(args[1:])) if name in launchers else None


def components(args: Sequence[Arg]) -> list[list[Arg]]:
    """srun and mpirun start several commands side by side, with `:` between them."""
    groups = itertools.groupby(args, lambda arg: arg.text == ":")
    return [list(group) for is_colon, group in groups if not is_colon]


def launched(entry: Lists, args: list[Arg], launchers: Mapping[str, Lists]) -> tuple[list[Option], list[Arg]]:
    """The options and the command. An unlisted option takes a value, unless that looks like the command."""
    roles = _COMMON_ROLES | {
        name: role for role in (*_OPTION_ROLES, "settings", "clean", "module") for name in entry.get(role, ())
    }
    switches = {*entry.get("switches", ()), *entry.get("clean", ()), *entry.get("module", ())}
    options: list[Option] = []
    rest, operands = list(reversed(args)), len(entry.get("operands", ()))
    while rest:
        text, place = arg = rest.pop()
        if text.startswith("-"):
            name, equals, value = text.lstrip("-").partition("=")
            name = name.replace("_", "-")
            if name not in roles and re.match(r"-[a-zA-Z][0-9{%@]", text) and name not in switches:
                name, equals, value = name[0], "=", text[2:]
            if name and not equals and name not in switches:
                value_count = 2 if name in entry.get("pairs", ()) else 1
                for _ in range(value_count):
                    if rest and (name in roles or _is_value(rest[-1].text, launchers, operands > 0)):
                        value, place = rest.pop()
            options.append((roles.get(name, ""), name, Arg(value, place)))
        elif re.match(r"\w+=", text):
            options.append(("env", "", arg))
        elif text == UNKNOWN and any(is_program(later.text, launchers) for later in rest) and not operands:
            options.append(("unknown", "", arg))
        elif operands:
            operands -= 1
        else:
            rest.append(arg)
            break
    return options, rest[::-1]


def _is_value(text: str, launchers: Mapping[str, Lists], image_follows: bool) -> bool:
    is_image = image_follows and (text.endswith((".sif", ".simg")) or text.startswith("docker://"))
    return not (text.startswith("-") or is_image or is_program(text, launchers))


def counts_of(
    entry: Lists, options: Sequence[Option], state: State, request: Request, place: Place
) -> dict[str, Arg]:
    """The numbers of tasks, processes, nodes and GPUs that hold inside this launcher, by their roles."""
    own = {role: value for role, _, value in options if role in FIXED["counts"]}
    if "tasks" in entry:
        nodes = _number(own["nodes"].text) if "nodes" in own else request.nodes or 1
        tasks = request.ntasks or nodes
        if "tasks_per_node" in own:
            tasks = _product(_number(own["tasks_per_node"].text), nodes)
        elif request.ntasks and nodes != (request.nodes or 1):
            tasks = None
        roles = ("tasks", "ranks") if "processes" in entry else ("tasks",)
        return dict.fromkeys(roles, Arg(str(tasks or UNKNOWN), place)) | own
    counts = dict(state.launch.counts)
    if "per_node" in entry or "processes" in entry:  # each task around it starts processes of its own
        for role in ("processes", "ranks", "per_task"):
            counts.pop(role, None)
        if any(name == "config-file" for _, name, _ in options):
            counts.pop("gpus", None)
    if "per_node" in entry and "include" not in entry:  # torchrun: one process on one node unless told
        is_open = any(role == "unknown" for role, _, _ in options)
        for role, name in _TORCHRUN_VARIABLES.items():
            if is_open and (role != "nodes" or node_count(request) != 1):
                counts[role] = Arg(UNKNOWN, place)
            elif "x" in (given := state.get(name)).flags and 0 in given.values:
                counts[role] = given.values[0]
            else:
                counts[role] = Arg("1", place)
    return counts | own


def enter_step(state: State, options: Sequence[Option]) -> list[str]:
    """Sets the variables that srun sets for its tasks. The list grows when they read one of their own."""
    inherited, read = state.inherited, []

    def noting(name: str) -> str | None:
        if name in _STEP_VARIABLES["of_each_task"]:
            read.append(name)
        return inherited(name)

    state.inherited = noting
    for name in _STEP_VARIABLES["of_each_task"]:
        state.variables.pop(name, None)
    for role, _, value in options:
        variable = Variable({0: value if value.text.isdigit() else UNKNOWN_ARG}, "x")
        state.variables |= dict.fromkeys(_STEP_VARIABLES.get(role, ()), variable)
    if "tasks_per_node" in state.launch.counts:
        tasks = Variable({0: state.launch.counts["tasks"]}, "x")
        state.variables |= dict.fromkeys(_STEP_VARIABLES["tasks"], tasks)
    return read


def gpus_given(state: State, request: Request) -> tuple[Given | None, int | None]:
    """How many GPUs the script gives the command, if it says so, and how many it sees on each node."""
    counts, per_node = state.launch.counts, request.gpus and request.gpus // (request.nodes or 1)
    visible = state.variables.get("CUDA_VISIBLE_DEVICES", UNSET).values.get(0)
    narrowed: Given | None = None
    if visible and visible.text in ("", "-1"):
        narrowed = visible, None
    elif visible and not known(visible.text):
        narrowed = (visible, None) if "tasks" not in counts and (per_node or 0) > 1 else None
    elif visible and (count := len(visible.text.split(","))) < (per_node or 0):
        reached: int | None = 1  # without a launcher, the command runs on one node
        if counts:
            reached = _number(counts["nodes"].text) if "nodes" in counts else request.nodes or 1
        per_node, narrowed = count, (visible, _product(count, reached))
    return _by_launchers(counts, per_node, node_count(request)) or narrowed, per_node


def _product(one: int | None, other: int | None) -> int | None:
    return None if one is None or other is None else one * other


def _number(text: str) -> int | None:
    low, _, high = text.partition(":")
    return int(low) if low.isascii() and low.isdigit() and len(low) < 9 and high in ("", low) else None


def _by_launchers(counts: Mapping[str, Arg], per_node: int | None, nodes: int | None) -> Given | None:
    def number(role: str) -> int | None:
        text = counts.get(role, UNKNOWN_ARG).text
        text = text.rpartition(":")[2] if role in ("gpus", "per_task") else text
        return per_node if text in ("gpu", "auto") else _number(text)

    if "include" in counts:
        hosts = [host.partition(":")[2] for host in counts["include"].text.split("@")]
        is_listed = all(hosts) and known(counts["include"].text)
        return counts["include"], sum(len(host.split(",")) for host in hosts) if is_listed else None
    if "processes" in counts:
        count = number("processes")
        # MPI's ranks may share a GPU, and one on each node may drive them all.
        if "ranks" in counts and count and per_node and nodes:
            count = None if count > per_node * nodes or (count == nodes > 1 and per_node > 1) else count
        return counts["processes"], count
    tasks = number("tasks")
    if "per_task" in counts:
        return counts["per_task"], _product(number("per_task"), tasks)
    reaches_all = nodes == 1 or counts.keys() & {"tasks", "hosts"}
    used = nodes if reaches_all else None
    if "nodes" in counts:
        used = number("nodes")
    if "per_node" in counts:
        return counts["per_node"], _product(number("per_node"), used)
    if "gpus" in counts and (not counts["gpus"].text.startswith("gpu") or used == 1):
        return counts["gpus"], number("gpus")
    if "tasks" not in counts or not per_node or not used:
        return None
    # One task a node may drive all its GPUs, and one a GPU drives its own. Any other number says nothing.
    is_usual = tasks in (used, used * per_node) or (per_node == 1 and (tasks or 0) > used)
    return None if is_usual and used >= (nodes or 1) else (counts["tasks"], None)
