"""How many processes and GPUs the launchers around a command give it."""

from collections.abc import Mapping, Sequence

from slurm_predict.records.job import Request
from slurm_predict.resources import shipped_words
from slurm_predict.script.environment import node_count
from slurm_predict.script.knowledge import Lists
from slurm_predict.script.launchers import COUNTS, Option
from slurm_predict.script.shell.state import UNKNOWN_ARG, UNSET, State, Variable
from slurm_predict.script.text import UNKNOWN, Arg, Place, known

Given = tuple[Arg, int | None]  # the word that says how many GPUs, and the count
_STEP_VARIABLES = shipped_words("slurm.toml", "step_variables")
_TORCHRUN_VARIABLES = {"per_node": "PET_NPROC_PER_NODE", "nodes": "PET_NNODES"}


def counts_of(
    entry: Lists, options: Sequence[Option], state: State, request: Request, place: Place
) -> dict[str, Arg]:
    """The numbers of tasks, processes, nodes and GPUs that hold inside this launcher, by their roles."""
    own = {role: value for role, _, value in options if role in COUNTS}
    if "tasks" in entry:
        nodes = _number(own["nodes"].text) if "nodes" in own else request.nodes or 1
        tasks = request.ntasks or nodes
        if "tasks_per_node" in own:
            each = _number(own["tasks_per_node"].text)
            tasks = _product(each, nodes)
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
            else:
                given = state.get(name)
                is_exported = "x" in given.flags and 0 in given.values
                counts[role] = given.values[0] if is_exported else Arg("1", place)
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
        each = number("per_task")
        return counts["per_task"], _product(each, tasks)
    reaches_all = nodes == 1 or counts.keys() & {"tasks", "hosts"}
    used = nodes if reaches_all else None
    if "nodes" in counts:
        used = number("nodes")
    if "per_node" in counts:
        each = number("per_node")
        return counts["per_node"], _product(each, used)
    if "gpus" in counts and (not counts["gpus"].text.startswith("gpu") or used == 1):
        return counts["gpus"], number("gpus")
    if "tasks" not in counts or not per_node or not used:
        return None
    # One task a node may drive all its GPUs, and one a GPU drives its own. Any other number says nothing.
    is_usual = tasks in (used, used * per_node) or (per_node == 1 and (tasks or 0) > used)
    return None if is_usual and used >= (nodes or 1) else (counts["tasks"], None)
