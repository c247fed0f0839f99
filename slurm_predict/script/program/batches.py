"""How a training shares its batch among GPUs and passes."""

import ast
import math
import re

from slurm_predict.script.program.choice import Choice, Chooser, Settings, agreed, divided, value_of
from slurm_predict.script.program.doubts import is_scaled
from slurm_predict.script.program.expressions import is_plain
from slurm_predict.script.program.facts import CONFIG, FLAG, LIBRARY
from slurm_predict.script.program.invocation import Invocation
from slurm_predict.script.program.source import Spot, argument, call_of
from slurm_predict.script.program.uses import Uses

_PARALLELISM = ("tensor_parallel", "pipeline_parallel", "context_parallel")
_DIVISIONS = (ast.Div, ast.FloorDiv)
_MEANS_ALL_GPUS = (
    r"(?is)(?!.*(?:per|each)[ _-](?:gpu|device|process|rank))"
    r".*(?:total|global|effective|all (?:gpus|devices))"
)


def gpus_used(choose: Chooser, call: Invocation) -> Choice | None:
    """Where the launcher or the program says."""
    if call.gpus:
        return Choice(*call.gpus, FLAG)
    for fact in choose.gathered.facts:
        if fact.key == ("num_processes",) and call.launcher_settings:
            return Choice(
                fact.value if type(fact.value) is int and fact.value > 0 else None, fact.origin, CONFIG
            )
    if found := choose("world_size") or choose("device_ids"):
        return found
    devices, nodes = choose("devices"), value_of(choose("nodes"), 1)
    if devices:
        return devices._replace(value=devices.value and nodes and devices.value * nodes)
    is_sure = "one_gpu_unless_told" in choose.vocabulary.rules and choose.gathered.floor < FLAG
    return Choice(1, call.origin, LIBRARY) if is_sure else None


def model_parallel(choose: Chooser) -> int | None:
    sizes = [value_of(choose(role, trust_names=True), 1) for role in _PARALLELISM]
    return None if None in sizes else math.prod(filter(None, sizes))


def batches(choose: Chooser, call: Invocation, uses: Uses | None, gpus: int | None) -> Settings:
    rules, shared = choose.vocabulary.rules, model_parallel(choose)
    replicas = gpus // shared if gpus and shared and gpus % shared == 0 else None
    trusted = "own_batch" in rules
    batch, plain, accum = choose("batch_per_gpu"), choose("batch", trusted), choose("grad_accum")
    total, whole = choose("total_batch", trusted), choose("global_batch")
    if accum and "accumulation_is_shared" in rules and (stated := choose.by_name("grad_accum")):
        accum = divided(stated, replicas) if stated.rank >= CONFIG else accum
    if (
        batch
        and plain
        and batch.rank in (CONFIG, FLAG)
        and batch.name.startswith("train_micro")
        and plain.rank == FLAG
    ):
        batch = agreed([batch, plain])
    elif batch and plain and batch.rank == LIBRARY:
        batch = None
    if not batch and total:
        batch = divided(total, replicas)
    elif not batch and whole and not (plain and plain.rank > whole.rank):
        batch = _beside(divided(whole, replicas, value_of(accum, 1)), plain, accum)
    elif not batch and plain:
        batch = _per_process(plain, choose, call, uses, gpus)
        if uses and not trusted and batch is plain and _is_shared_out(plain, choose, uses, gpus, accum):
            batch = plain._replace(value=None)
        stated = choose.by_name("batch")
        if stated and stated.origin == batch.origin and (batch.value or 0) > (stated.value or math.inf):
            batch = batch._replace(value=None)  # a loader may fetch several batches at once
    if batch and (split := choose("batch_is_split")) and split.value is not False and replicas != 1:
        batch = divided(batch, split.value and replicas)
    if whole and not accum and batch and batch.name != whole.name:
        accum = divided(whole, replicas, batch.value)
    if batch and (varies := choose("batch_varies")) and varies.value is not False:
        batch = batch._replace(value=None)
    return {"batch_per_gpu": batch, "grad_accum": accum}


def _beside(share: Choice, plain: Choice | None, accum: Choice | None) -> Choice | None:
    """A GPU's `share` of the global batch, where a plain batch size is stated too."""
    is_deepspeeds = share.name == "train_batch_size"
    if plain is None or (is_deepspeeds and plain.rank < FLAG):
        return share
    makes_accumulation = plain.rank == share.rank and not accum and not is_deepspeeds
    return plain if makes_accumulation else agreed([share, plain])


def _per_process(
    plain: Choice, choose: Chooser, call: Invocation, uses: Uses | None, gpus: int | None
) -> Choice:
    if "batch_is_per_node" in choose.vocabulary.rules and (not uses or uses.code.stores("args", plain.name)):
        return divided(plain, call.gpus_per_node)
    if gpus == 1 or uses is None or call.gpus_per_node is None:
        return plain
    splitters = [
        spot
        for spot in uses.calls("DataParallel", "MirroredStrategy")
        if "Distributed" not in spot.name and "Sharded" not in spot.name
    ]
    is_distributed = uses.calls("DistributedDataParallel", "DDP", "init_process_group")
    if splitters and not (is_distributed and (call.gpus or uses.calls("spawn"))):
        shares = {_devices(spot, uses, call) for spot in splitters}
        is_sure = len(shares) == 1 and not is_distributed and any(map(uses.surely_runs, splitters))
        if not any(fact.value == plain.value for fact in uses.values.get("batch", ())):  # it may grow unseen
            is_sure &= not is_scaled(uses, plain.name, choose.vocabulary.names["gpu_count"], ast.Mult)
        return divided(plain, shares.pop() if is_sure else None)
    return plain._replace(value=None) if uses.calls("pmap") else plain


def _devices(splitter: Spot, uses: Uses, call: Invocation) -> int | None:
    """How many GPUs a DataParallel splits the batch over. The source may hide some from itself."""
    code, scope = uses.code, splitter.scope
    listed = argument(call_of(splitter), "device_ids", 1) or argument(call_of(splitter), "devices")
    if listed and (ids := code.single(listed, scope)) is not None:
        return len(ids) if isinstance(ids, list) and ids else None
    visible = [b for b in code.stores("os.environ", "CUDA_VISIBLE_DEVICES") if uses.may_run(b)]
    if not visible:
        return call.gpus_per_node
    ids = code.single(visible[0].value, visible[0].scope)
    count = len(str(ids).split(",")) if is_plain(ids) and uses.surely_runs(visible[0]) else None
    return count and min(count, call.gpus_per_node or count)


def _is_shared_out(
    plain: Choice, choose: Chooser, uses: Uses, gpus: int | None, accum: Choice | None
) -> bool:
    """The source shows or says that the stated batch is a total, and what reaches its loader is not seen."""
    stated = choose.by_name("batch")
    if (
        not stated
        or stated.value != plain.value
        or any(f.value == plain.value for f in uses.values.get("batch", ()))
    ):
        return False
    names = choose.vocabulary.names
    helps = [option.help[:300] for option in choose.gathered.declared if option.name.lower() == plain.name]
    if gpus != 1 and (
        any(re.match(_MEANS_ALL_GPUS, text) for text in helps)
        or is_scaled(uses, plain.name, names["gpu_count"], *_DIVISIONS)
    ):
        return True
    return (
        accum is not None
        and accum.value != 1
        and is_scaled(uses, plain.name, frozenset((accum.name,)), *_DIVISIONS)
    )
