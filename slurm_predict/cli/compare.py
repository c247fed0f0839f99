"""`spredict compare`"""

import shlex
from collections.abc import Callable, Sequence
from typing import Any

import click

from slurm_predict.cli.declaring import JobCommand
from slurm_predict.cli.printing import json_option, print_json, print_table, progress, say, shown
from slurm_predict.compare.comparison import Axes, compare
from slurm_predict.compare.offers import WaitingRoom
from slurm_predict.compare.ranking import Row
from slurm_predict.predict.cluster_facts import known_cluster
from slurm_predict.predict.question import Site, ask
from slurm_predict.runs.learning import settle
from slurm_predict.script.hints import PRECISIONS
from slurm_predict.submit.foresee import policy_for
from slurm_predict.units import format_duration, format_energy


def _list_option(flag: str, name: str, kind: Any, text: str) -> Callable[..., Any]:
    def split(ctx: click.Context, param: click.Parameter, words: tuple[str, ...]) -> tuple[Any, ...]:
        items = (item.strip() for word in words for item in word.split(",") if item.strip())
        return tuple(dict.fromkeys(kind.convert(item, param, ctx) for item in items))

    return click.option(flag, name, multiple=True, metavar="LIST", callback=split, help=text)


@click.command("compare", cls=JobCommand)
@_list_option("--gpu-types", "gpu_types", click.STRING, "These GPUs, instead of the cluster's node types.")
@_list_option("--gpu-counts", "gpu_counts", click.IntRange(1, 100_000), "GPUs over all nodes.")
@_list_option("--precisions", "precision", click.Choice(PRECISIONS, False), f"Of {', '.join(PRECISIONS)}.")
@_list_option("--batch-sizes", "batch_per_gpu", click.IntRange(1, 10**7), "Samples per GPU in one pass.")
@_list_option("--power-limits", "power_limit_w", click.IntRange(10, 5000), "Watts per GPU.")
@json_option
def command(as_json: bool, hints: tuple[str, ...], job: tuple[str, ...], **axes: tuple[Any, ...]) -> None:
    """Show a job's wait, runtime, energy and memory on every node type that it could use."""
    site = Site.open()
    question = ask(job, site, hints=hints)
    cluster = known_cluster(site)
    if cluster:
        settle(site, question.now, 10)
    queue = WaitingRoom(cluster, policy_for(question), keep_s=60) if cluster else None
    with progress("Comparing") as show:
        rows = compare(question, cluster, Axes(**axes), show, queue)
    if as_json:
        print_json({"currency": site.settings.currency or None, "rows": rows})
    else:
        _print(rows, site.settings.currency)


def _print(rows: Sequence[Row], currency: str) -> None:
    columns: dict[str, list[Any]] = {
        "": list(range(1, len(rows) + 1)),
        "hardware": [row.node_type or (row.gpu if row.gpus else "CPUs") for row in rows],
        "GPUs": [_gpus(row) for row in rows],
        "precision": [row.precision for row in rows],
        "batch": [row.batch_per_gpu for row in rows],
        "limit": [shown(row.power_limit_w, "{:g} W".format) for row in rows],
        "runtime": [_runtime(row) for row in rows],
        "wait": [shown(row.wait_s, format_duration) for row in rows],
        "ends in": [shown(row.finish_s, format_duration) for row in rows],
        "energy": [shown(row.energy_j, format_energy) for row in rows],
        f"cost {currency}".rstrip(): [shown(row.cost, "{:,.2f}".format) for row in rows],
        "memory": [shown(row.gpu_memory_mib, lambda mib: f"{mib / 1024:.1f} GiB") for row in rows],
        "scaling": [shown(row.scaling_efficiency, "{:.0%}".format) for row in rows],
        "source": [row.source for row in rows],
        "note": [_marks(row) for row in rows],
    }
    if len({row.energy_scope for row in rows} - {None}) > 1:
        pairs = zip(columns["energy"], rows, strict=True)
        columns["energy"] = [f"{energy} ({row.energy_scope})" if energy else None for energy, row in pairs]
    # Leave out a setting that is the same in every row, and any column that is empty.
    for name in ("precision", "batch", "limit"):
        if len(set(columns[name])) == 1:
            del columns[name]
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    print_table(list(columns), zip(*columns.values(), strict=True))

    _by_row("sbatch options, to follow the job's own", [[shlex.join(row.sbatch_options)] for row in rows])
    _by_row("changes to the training", [row.script_changes for row in rows])
    _by_row("what bounds the job", [row.bound for row in rows])
    _by_row("missing", [row.missing for row in rows])
    if any(row.source == "datasheet" for row in rows):
        say("\nA datasheet figure is rough: it rests on peak rates, not on a measurement.")


def _gpus(row: Row) -> str | None:
    if not row.gpus:
        return None
    return f"{row.gpus} on {row.nodes} nodes" if row.nodes > 1 else str(row.gpus)


def _runtime(row: Row) -> str:
    if not row.runtime_s or not row.runtime_high_s:
        return "unknown"
    if row.runtime_is_lower_bound:
        return f"over {format_duration(row.runtime_s)}"
    low, high = ((end or 0) / row.runtime_s - 1 for end in (row.runtime_low_s, row.runtime_high_s))
    return f"{format_duration(row.runtime_s)} ({low:+.0%} {high:+.0%})"


def _marks(row: Row) -> str:
    names = ("as_written", "fastest", "soonest", "thriftiest")
    marks = [name.replace("_", " ") for name in names if getattr(row, name)]
    if row.misfit:
        verdict = "does not fit" if row.fits is False else "may not fit"
        marks.append(f"{verdict}: {row.misfit}")
    return ", ".join(marks)


def _by_row(title: str, texts: Sequence[Sequence[str]]) -> None:
    """Print each distinct text once, after the numbers of the rows that have it."""
    numbers: dict[str, list[int]] = {}
    for number, own in enumerate(texts, 1):
        for text in filter(None, own):
            numbers.setdefault(text, []).append(number)
    labels = {text: _ranges(found) for text, found in numbers.items()}
    if not labels:
        return
    width = min(max(len(label) for label in labels.values()), 30)
    say(f"\n{title}:")
    for text, label in labels.items():
        say(f"  {label:{width}}  {text}")


def _ranges(numbers: Sequence[int]) -> str:
    """Abbreviate rising numbers: 1, 2, 3 and 5 become `1-3,5`."""
    starts = [number for number in numbers if number - 1 not in numbers]
    ends = [number for number in numbers if number + 1 not in numbers]
    ranges = zip(starts, ends, strict=True)
    return ",".join(str(start) if start == end else f"{start}-{end}" for start, end in ranges)
