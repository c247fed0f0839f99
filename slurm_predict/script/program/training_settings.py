"""A training's GPUs, batch, length, precision and model, each of which several settings may bear on."""

import ast
import math
import re

from slurm_predict.script.knowledge import SIGNS
from slurm_predict.script.program.choice import Choice, Chooser, Settings, agreed, divided, highest, value_of
from slurm_predict.script.program.facts import CONFIG, DEFAULT, FLAG, LIBRARY, Invocation
from slurm_predict.script.program.module_index import Spot
from slurm_predict.script.program.possible_values import is_plain
from slurm_predict.script.program.screen import counts_passes, ends_the_loop, is_scaled
from slurm_predict.script.program.uses import Uses

_PARALLELISM = ("tensor_parallel", "pipeline_parallel", "context_parallel")
_DIVISIONS = (ast.Div, ast.FloorDiv)


def gpus_used(choose: Chooser, call: Invocation) -> Choice | None:
    """The number of GPUs that the training uses, if its launcher or its own settings say."""
    if call.gpus:
        return Choice(*call.gpus, FLAG)
    for fact in choose.gathered.facts:
        if fact.key == ("num_processes",) and call.launcher_settings:
            is_a_count = type(fact.value) is int and fact.value > 0
            return Choice(fact.value if is_a_count else None, fact.origin, CONFIG)
    if found := choose("world_size") or choose("device_ids"):
        return found
    devices, nodes = choose("devices"), value_of(choose("nodes"), 1)
    if devices:
        return devices._replace(value=devices.value * nodes if devices.value and nodes else None)
    is_sure = "one_gpu_unless_told" in choose.vocabulary.rules and choose.gathered.floor < FLAG
    return Choice(1, call.origin, LIBRARY) if is_sure else None


def model_parallel(choose: Chooser) -> int | None:
    """The number of GPUs that share one copy of the model."""
    sizes = [value_of(choose(role, trust_names=True), 1) for role in _PARALLELISM]
    return None if None in sizes else math.prod(filter(None, sizes))


def batches(choose: Chooser, gpus: int | None) -> Settings:
    """The batch size on each GPU, and the number of passes that accumulate into one optimizer step."""
    rules, shared = choose.vocabulary.rules, model_parallel(choose)
    replicas = gpus // shared if gpus and shared and gpus % shared == 0 else None
    trusted = "own_batch" in rules
    plain = choose("batch", trusted)  # as in `--batch-size`, which does not say whose batch it is
    batch = _stated_per_gpu(choose("batch_per_gpu"), plain)
    accum = _accumulation(choose, replicas)
    total = choose("total_batch", trusted)  # over all GPUs, in one pass
    whole = choose("global_batch")  # over all GPUs, in one optimizer step
    if batch is None:
        if total:
            batch = divided(total, replicas)
        elif whole and not (plain and plain.rank > whole.rank):
            batch = _share_or_plain(divided(whole, replicas, value_of(accum, 1)), plain, accum)
        elif plain:
            batch = _per_process(plain, choose, gpus)
            if not trusted and batch is plain and _is_shared_out(plain, choose, gpus, accum):
                batch = plain._replace(value=None)
            # A loader that is given more than the stated batch size may fetch several batches at once.
            stated = choose.by_name("batch")
            stated_size = stated.value if stated and stated.origin == batch.origin else None
            if stated_size and (batch.value or 0) > stated_size:
                batch = batch._replace(value=None)
    if batch is None:
        return {"batch_per_gpu": None, "grad_accum": accum}
    split = choose("batch_is_split")
    if split and split.value is not False and replicas != 1:
        batch = divided(batch, replicas if split.value else None)
    if whole and not accum and batch.name != whole.name:
        accum = divided(whole, replicas, batch.value)
    varies = choose("batch_varies")
    if varies and varies.value is not False:
        batch = batch._replace(value=None)
    return {"batch_per_gpu": batch, "grad_accum": accum}


def _stated_per_gpu(batch: Choice | None, plain: Choice | None) -> Choice | None:
    """A plain batch size beats a library's default, and as a flag it must agree with DeepSpeed's."""
    if batch is None or plain is None:
        return batch
    is_deepspeeds = batch.rank in (CONFIG, FLAG) and batch.name.startswith("train_micro")
    if is_deepspeeds and plain.rank == FLAG:
        return agreed([batch, plain])
    return None if batch.rank == LIBRARY else batch


def _accumulation(choose: Chooser, replicas: int | None) -> Choice | None:
    """The passes in one optimizer step. Some frameworks divide the stated number among the replicas."""
    accum = choose("grad_accum")
    if accum and "accumulation_is_shared" in choose.vocabulary.rules:
        stated = choose.by_name("grad_accum")
        if stated and stated.rank >= CONFIG:
            return divided(stated, replicas)
    return accum


def _share_or_plain(share: Choice, plain: Choice | None, accum: Choice | None) -> Choice | None:
    """Choose between one GPU's share of the global batch and a plain batch size that is stated too."""
    is_deepspeeds = share.name == "train_batch_size"
    if plain is None or (is_deepspeeds and plain.rank < FLAG):
        return share
    implies_accumulation = plain.rank == share.rank and not accum and not is_deepspeeds
    return plain if implies_accumulation else agreed([share, plain])


def _per_process(plain: Choice, choose: Chooser, gpus: int | None) -> Choice:
    """What one GPU gets of a plain batch size. DataParallel and its like split it among a node's GPUs."""
    call, uses = choose.call, choose.uses
    if "batch_is_per_node" in choose.vocabulary.rules and (not uses or uses.code.stores("args", plain.name)):
        return divided(plain, call.gpus_per_node)
    if gpus == 1 or uses is None or call.gpus_per_node is None:
        return plain
    wrappers = uses.calls("DataParallel", "MirroredStrategy")
    splitters = [spot for spot in wrappers if "Distributed" not in spot.name and "Sharded" not in spot.name]
    is_distributed = uses.calls("DistributedDataParallel", "DDP", "init_process_group")
    if splitters and not (is_distributed and (call.gpus or uses.calls("spawn"))):
        shares = {_devices(spot, uses, call) for spot in splitters}
        is_sure = len(shares) == 1 and not is_distributed and any(map(uses.surely_runs, splitters))
        gpu_words = choose.vocabulary.names["gpu_count"]
        if not _reaches_a_loader(plain, uses) and is_scaled(uses, plain.name, gpu_words, ast.Mult):
            is_sure = False  # the source may multiply it by the number of GPUs before it is split
        return divided(plain, shares.pop() if is_sure else None)
    is_whole = value_of(choose.by_name("batch")) == plain.value
    is_cut_up = is_whole and is_scaled(uses, plain.name, frozenset(("jax",)), *_DIVISIONS)
    return plain._replace(value=None) if uses.calls("pmap") or is_cut_up else plain


def _reaches_a_loader(plain: Choice, uses: Uses) -> bool:
    return any(fact.value == plain.value for fact in uses.values.get("batch", ()))


def _devices(splitter: Spot, uses: Uses, call: Invocation) -> int | None:
    """How many GPUs a DataParallel splits the batch over. The source may set CUDA_VISIBLE_DEVICES."""
    code, scope = uses.code, splitter.scope
    listed = splitter.argument("device_ids", 1) or splitter.argument("devices")
    if listed and (ids := code.single(listed, scope)) is not None:
        return len(ids) if isinstance(ids, list) and ids else None
    visible = [b for b in code.stores("os.environ", "CUDA_VISIBLE_DEVICES") if uses.may_run(b)]
    if not visible:
        return call.gpus_per_node
    ids = code.single(visible[0].value, visible[0].scope)
    if not is_plain(ids) or not uses.surely_runs(visible[0]):
        return None
    count = len(str(ids).split(","))
    return min(count, call.gpus_per_node or count)


def _is_shared_out(plain: Choice, choose: Chooser, gpus: int | None, accum: Choice | None) -> bool:
    """Whether the source, or an option's help, shows that the batch is divided among GPUs or passes."""
    stated, uses = choose.by_name("batch"), choose.uses
    if not uses or not stated or stated.value != plain.value or _reaches_a_loader(plain, uses):
        return False
    if gpus != 1:
        for option in choose.gathered.declared:
            if option.name.lower() == plain.name and re.match(SIGNS["of_all_gpus"], option.help[:300]):
                return True
        if is_scaled(uses, plain.name, choose.vocabulary.names["gpu_count"], *_DIVISIONS):
            return True
    if accum is None or accum.value == 1:
        return False
    return is_scaled(uses, plain.name, frozenset((accum.name,)), *_DIVISIONS)


def length(choose: Chooser, uses: Uses | None, accum: Choice | None) -> Settings:
    """The epochs or the optimizer steps of a training, or both if either may end it."""
    epochs, steps = choose("epochs"), _steps(choose, uses, accum)
    if "epochs_are_passes_over_a_rollout" in choose.vocabulary.rules and not choose.by_name("epochs"):
        epochs = None
    has_its_loop = uses and uses.values.get("epochs")  # which shows what a later first epoch leaves
    starts_late = not has_its_loop and (value_of(choose.by_name("first_epoch")) or 0) > 1
    if epochs and (starts_late or value_of(choose("length_varies"))):
        epochs = epochs._replace(value=None)
    if not (epochs and steps):
        return {"epochs": epochs, "steps": steps}
    if "steps_replace_epochs" in choose.vocabulary.rules and not steps.weak:
        return {"steps": steps} if steps.value or steps.rank >= CONFIG else {"epochs": epochs}
    if uses and not choose.by_name("epochs") and not epochs.value and ends_the_loop(uses, steps.name):
        return {"steps": steps}
    # A length that was asked for beats one that is only a default, or has an ambiguous name.
    if steps.weak or steps.rank <= DEFAULT < epochs.rank:
        return {"epochs": epochs}
    if epochs.weak or epochs.rank <= DEFAULT < steps.rank:
        return {"steps": steps}
    return {"epochs": epochs, "steps": steps}


def _steps(choose: Chooser, uses: Uses | None, accum: Choice | None) -> Choice | None:
    """The number of optimizer steps, which a program may state in steps, forward passes or samples."""
    steps = choose("steps")
    if steps and uses and accum and accum.value != 1:
        if uses.values.get("steps") and not choose.by_name("steps"):
            steps = steps._replace(value=None)  # only a loop gives the number, and its turns may be passes
        if counts_passes(uses, steps.name, accum.name):
            steps = divided(steps, accum.value)
    if passes := choose("passes"):
        steps = divided(passes, value_of(accum, 1))
    global_batch = value_of(choose("global_batch"))
    if steps or not (samples := choose("length_samples")):
        return steps
    has_more_to_it = value_of(choose("length_varies")) or choose("length_tokens")
    if has_more_to_it or not samples.value or not global_batch:
        return samples._replace(value=None)
    return samples._replace(value=samples.value // global_batch)


def precision(choose: Chooser) -> Choice | None:
    """The precision of the training. It is unknown if a switch or the source contradicts the setting."""
    autocasts = choose.uses.amp_dtypes if choose.uses else []
    cast_to = [choose.vocabulary.meaning("precision", fact) for fact in autocasts]
    found, off = _precision_asked_for(choose, cast_to), choose("full_precision")
    if not found or found.value not in ("fp16", "bf16"):
        return found
    is_turned_off = off and off.value is not False and off.rank >= found.rank
    is_another = set(cast_to) == {"bf16" if found.value == "fp16" else "fp16"}
    return found._replace(value=None) if is_turned_off or is_another else found


def _precision_asked_for(choose: Chooser, cast_to: list[str | None]) -> Choice | None:
    """`cast_to` has the types that the source's calls of `autocast` use."""
    on = {}  # the switches that are on, or may be, each with its own name as its value
    for name in ("fp8", "bf16", "fp16", "tf32", "amp"):
        switch = choose(name)
        if switch and switch.value is not False:
            on[name] = switch._replace(value=name if switch.value else None)
    stated, amp, tf32 = choose("precision"), on.pop("amp", None), on.pop("tf32", None)
    if "fp8" in on:  # this wins, though parts of the model run in another precision
        return on["fp8"]
    if stated and stated.weak and (on or (amp and stated.value not in ("fp16", "bf16"))):
        stated = None
    if stated and stated.name.startswith("mixed") and stated.value == "fp16" and "bf16" in on:
        stated = None  # in `--mixed_precision --bf16`, the second flag gives the type
    if stated and stated.value == "fp16" and (kind := choose("amp_dtype")) and kind.value != "fp16":
        # A word such as AmpOptimWrapper only turns mixed precision on, and leaves the type to another.
        stated = kind if stated.weak else highest([stated, kind])
    found = highest([stated, *on.values()])
    if amp and (found is None or (found.value == "fp32" and found.rank <= amp.rank)):
        if not amp.value:
            return amp
        casts = [amp._replace(value=kind if kind in ("fp16", "bf16") else None) for kind in cast_to]
        return choose("amp_dtype") or agreed(casts) or amp._replace(value="fp16")  # PyTorch's default
    return tf32 if tf32 and tf32.value and (found is None or found.value == "fp32") else found


def workload(choose: Chooser) -> Choice | None:
    """The model that is trained. Hydra's `model=resnet50` names it if the settings give at most its class."""
    found, vocabulary = choose("workload"), choose.vocabulary
    if found and str(found.value).lower() in vocabulary.names["families"] and choose("model_size"):
        return found._replace(value=None)
    if found and found.name not in ("_target_", "class_path"):
        return found
    groups = []
    for fact in choose.gathered.groups:
        role, _ = vocabulary.role(fact) or ("", False)
        if role == "workload" and fact.value and vocabulary.meaning(role, fact, weak=True) == fact.value:
            groups.append(Choice(fact.value, fact.origin, CONFIG))
    return agreed(groups) or found
