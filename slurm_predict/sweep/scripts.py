"""Writes the scripts that run a sweep's points, from templates that a site may override."""

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import jinja2

from slurm_predict import workloads
from slurm_predict.errors import InputError
from slurm_predict.records.cluster import NodeType
from slurm_predict.resources import shipped
from slurm_predict.sweep.folder import SweepFolder
from slurm_predict.sweep.grid import Sweep
from slurm_predict.sweep.points import Array, SweepTrial
from slurm_predict.textfiles import read_text, require_decoded_outside_comments
from slurm_predict.units import slurm_duration

MOST_TEMPLATE_BYTES = 1 << 20
ENDLESS_STEPS = 10**9  # the workload is stopped once it has been measured


class ShellCode(str):
    """Text that is meant as code. Every other value is quoted, in a site's templates too."""


def _quoted(value: object) -> str:
    """Quote a template's value for the shell. A list becomes several words."""
    if isinstance(value, ShellCode):
        return value
    if isinstance(value, list | tuple):
        return " ".join(map(_quoted, value))
    return shlex.quote("" if value is None else str(value))


def _directive(option: object) -> ShellCode:
    """Quote an option for an #SBATCH line, where a backslash is an escape even inside quotes."""
    return ShellCode(shlex.quote(str(option).replace("\\", "\\\\").replace("\n", " ")))


def render(name: str, site_dir: Path, **values: object) -> str:
    paths: dict[str, Path] = {}

    def source(wanted: str) -> tuple[str, str, None]:
        own = site_dir / "job_templates" / wanted
        paths[wanted] = own if own.exists() else shipped("job_templates", wanted.removeprefix("shipped/"))
        text = read_text(paths[wanted], MOST_TEMPLATE_BYTES)
        require_decoded_outside_comments(text, paths[wanted])
        return text, str(paths[wanted]), None

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(source),
        finalize=_quoted,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        # `{#` would start a comment in the middle of bash's ${#array[@]}.
        comment_start_string="{##",
        comment_end_string="##}",
    )
    environment.filters["directive"] = _directive
    try:
        return environment.get_template(name).render(values)
    except jinja2.TemplateSyntaxError as error:
        raise InputError(error.message or "not a valid template", error.filename, error.lineno) from None
    except (jinja2.TemplateError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
        raise InputError(str(error), paths[name]) from None


def step_options(trial: SweepTrial) -> list[str]:
    """Return srun's options, which narrow even a whole-node allocation to what the point is meant to use."""
    options = [f"--nodes={trial.nodes}", "--ntasks-per-node=1", f"--cpus-per-task={trial.cpus or 1}"]
    if trial.gpus_per_node:
        resource = f"gpu:{trial.gpu}" if trial.gpu else "gpu"
        options.append(f"--gres={resource}:{trial.gpus_per_node}")
    if trial.cpu_freq_mhz:
        khz = round(trial.cpu_freq_mhz * 1000)
        # A single frequency would need the rare userspace governor, so give a range. Newer Slurm
        # accepts a range only together with a governor.
        options.append(f"--cpu-freq={khz}-{khz}:Performance")
    return options


def job_options(sweep: Sweep, trial: SweepTrial) -> tuple[str, ...]:
    """Return sbatch's options for a point. Points with the same options can share an array."""
    node = sweep.node_type(trial)
    partitions = [name for name in sweep.plan.partition if name in node.partitions]
    default = [p.name for p in sweep.cluster.partitions if p.is_default and p.name in node.partitions]
    partitions = partitions or default or list(node.partitions)
    more = [option if "=" in option else option.replace(" ", "=", 1) for option in sweep.plan.sbatch]
    # sbatch heeds only the last --exclude, so the plan's own is merged with ours.
    rivals = _rivals(node, sweep.cluster.node_types, partitions)
    rivals += [option.partition("=")[2] for option in more if option.startswith("--exclude=")]
    options = [
        f"--job-name=spredict-sweep-{sweep.plan.name}",
        f"--partition={','.join(partitions)}",
        f"--time={slurm_duration(sweep.time_limit_s)}",
        *step_options(trial),
    ]
    if node.features:
        options.append(f"--constraint={'&'.join(node.features)}")
    if rivals:
        options.append(f"--exclude={','.join(rivals)}")
    if trial.host_memory_mib:
        options.append(f"--mem={round(trial.host_memory_mib)}M")
    if trial.exclusive:
        options.append("--exclusive")
    options += [option for option in more if not option.startswith("--exclude=")]
    return tuple(options)


def _rivals(node: NodeType, others: Sequence[NodeType], partitions: Sequence[str]) -> list[str]:
    """List the nodes of other types that Slurm could give to a request for this type."""
    names: set[str] = set()
    for other in others:
        shares_a_partition = set(other.partitions) & set(partitions)
        has_the_features = set(other.features) >= set(node.features)
        has_the_gpus = not node.gpus or (other.gpus and node.gpu in (None, other.gpu))
        if shares_a_partition and has_the_features and has_the_gpus:
            names.update(other.nodes)
    return sorted(names - set(node.nodes))


def workload_command(trial: SweepTrial, python: str) -> list[str]:
    """Return a built-in workload's command. The template adds `storage`, which the node must expand."""
    values = {
        "--model": trial.workload,
        "--precision": trial.precision,
        "--input-size": trial.input_size,
        "--seq-len": trial.seq_len,
        "--workers": trial.loader_workers,
        "--nproc-per-node": trial.processes_per_node,
        "--nnodes": trial.nodes,
    }
    if not trial.layer_batches:
        values |= {"--batch-size": trial.batch_per_gpu, "--steps": ENDLESS_STEPS}
    words = [f"{flag}={value}" for flag, value in values.items() if value is not None]
    layers = ["--time-layers", *map(str, trial.layer_batches)] if trial.layer_batches else []
    return [python, workloads.__path__[0], *words, *layers]


def write_scripts(sweep: Sweep, folder: SweepFolder, array: Array, site_dir: Path) -> None:
    plan, first = sweep.plan, array.trials[0]
    # After set-up lines, such as `module load`, the Python that is meant is the one then on PATH.
    default_python = "python3" if plan.setup else sys.executable
    python = os.path.expanduser(plan.python or default_python)
    for task, trial in enumerate(array.trials):
        text = render(
            "workload.sh.j2",
            site_dir,
            point=trial,
            plan_folder=sweep.path.absolute().parent,
            setup=[ShellCode(line) for line in plan.setup],
            own_command=ShellCode(trial.command or ""),
            command=[] if trial.command else workload_command(trial, python),
        )
        folder.save_script(array.name, task, text)
    text = render(
        "sweep.sbatch.j2",
        site_dir,
        local=sweep.local,
        nodes=first.nodes,
        node_type=sweep.node_type(first),
        sbatch_options=job_options(sweep, first),
        srun_options=step_options(first),
        measure=[sys.executable, "-m", "slurm_predict.sweep.node", folder.path, array.name],
        free_port=[sys.executable, "-m", "slurm_predict.sweep.node", "--free-port"],
    )
    folder.save_script(array.name, None, text)
