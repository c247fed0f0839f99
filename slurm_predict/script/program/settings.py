"""From the words of a program to the settings of a training: per GPU, per optimizer step."""

import math
import re
from collections.abc import Sequence

from slurm_predict.script.program.choice import Choice, Chooser, agreed, highest
from slurm_predict.script.program.facts import CONFIG, CONSTANT, DEFAULT, FLAG, LIBRARY
from slurm_predict.script.program.invocation import Invocation
from slurm_predict.script.program.uses import Uses

Settings = dict[str, Choice | None]
_PARALLELISM = ("tensor_parallel", "pipeline_parallel", "context_parallel")
_MEANS_ALL_GPUS = (
    r"(?is)(?!.*(?:per|each)[ _-](?:gpu|device|process|rank))"
    r".*(?:total|global|effective|all (?:gpus|devices))"
)


def _value(choice: Choice | None, otherwise: int | None = None) -> int | None:
    return choice.value if choice else otherwise


def _divided(choice: Choice, *divisors: int | None) -> Choice:
    if choice.value is None or None in divisors:
        return choice._replace(value=None)
    share, rest = divmod(choice.value, math.prod(filter(None, divisors)))
    return choice._replace(value=None if rest else share)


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
    devices, nodes = choose("devices"), _value(choose("nodes"), 1)
    if devices:
        return devices._replace(value=devices.value and nodes and devices.value * nodes)
    is_sure = "one_gpu_unless_told" in choose.vocabulary.rules and choose.gathered.floor < FLAG
    return Choice(1, call.origin, LIBRARY) if is_sure else None


def model_parallel(choose: Chooser) -> int | None:
    sizes = [_value(choose(role, trust_names=True), 1) for role in _PARALLELISM]
    return None if None in sizes else math.prod(filter(None, sizes))


def batches(choose: Chooser, call: Invocation, uses: Uses | None, gpus: int | None) -> Settings:
    rules, shared = choose.vocabulary.rules, model_parallel(choose)
    replicas = gpus // shared if gpus and shared and gpus % shared == 0 else None
    trusted = "own_batch" in rules
    batch, plain, accum = choose("batch_per_gpu"), choose("batch", trusted), choose("grad_accum")
    total, whole = choose("total_batch", trusted), choose("global_batch")
    if accum and "accumulation_is_shared" in rules and (stated := choose.by_name("grad_accum")):
        accum = _divided(stated, replicas) if stated.rank >= CONFIG else accum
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
        batch = _divided(total, replicas)
    elif not batch and whole and not (plain and plain.rank > whole.rank):
        batch = _beside(_divided(whole, replicas, _value(accum, 1)), plain, accum)
    elif not batch and plain:
        batch = _per_process(plain, choose, call, uses, gpus)
    if batch and (split := choose("batch_is_split")) and split.value is not False and replicas != 1:
        batch = _divided(batch, split.value and replicas)
    if whole and not accum and batch and batch.name != whole.name:
        accum = _divided(whole, replicas, batch.value)
    if batch and _value(choose("batch_varies")):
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
        return _divided(plain, call.gpus_per_node)
    if gpus == 1 or uses is None or call.gpus_per_node is None:
        return plain
    is_one_process = not call.gpus and not uses.calls("DistributedDataParallel", "DDP", "init_process_group")
    if splitters := is_one_process and uses.calls("DataParallel", "MirroredStrategy"):
        is_sure = all(uses.code.runs(spot) and not getattr(spot.node, "keywords", ()) for spot in splitters)
        return _divided(plain, call.gpus_per_node if is_sure else None)
    stated = choose.by_name("batch")
    helps = [option.help[:300] for option in choose.gathered.declared if option.name.lower() == plain.name]
    if stated and stated.value == plain.value and any(re.match(_MEANS_ALL_GPUS, text) for text in helps):
        is_seen = any(fact.value == plain.value for fact in uses.values.get("batch", ()))
        return plain if is_seen else plain._replace(value=None)
    return plain


def length(choose: Chooser, uses: Uses | None, accum: Choice | None) -> Settings:
    epochs, steps = choose("epochs"), choose("steps")
    if "epochs_are_passes_over_a_rollout" in choose.vocabulary.rules and not choose.by_name("epochs"):
        epochs = None
    if steps and uses and uses.values.get("steps") and not choose.by_name("steps") and _value(accum, 1) != 1:
        steps = steps._replace(value=None)  # the turns of a loop may be passes
    if steps and (each := _value(accum, 1) or 1) > 1:  # as after `max_iters = max_step * accumulation`
        stated = (
            fact.value for fact, _ in choose.named.get("steps", ()) if fact.rank == steps.rank == CONSTANT
        )
        steps = _divided(steps, each) if steps.value and steps.value / each in stated else steps
    if passes := choose("passes"):
        steps = _divided(passes, _value(accum, 1))
    whole = _value(choose("global_batch"))
    if not steps and (samples := choose("length_samples")):
        steps = samples._replace(value=samples.value and whole and samples.value // whole)
        steps = (
            steps._replace(value=None)
            if _value(choose("length_varies")) or choose("length_tokens")
            else steps
        )
    if epochs and _value(choose("length_varies")):
        epochs = epochs._replace(value=None)
    if not (epochs and steps):
        return {"epochs": epochs, "steps": steps}
    if "steps_replace_epochs" in choose.vocabulary.rules and not steps.weak:
        return {"steps": steps} if steps.value or steps.rank >= CONFIG else {"epochs": epochs}
    if steps.weak or (steps.rank <= DEFAULT < epochs.rank):
        return {"epochs": epochs}
    return (
        {"steps": steps}
        if epochs.weak or epochs.rank <= DEFAULT < steps.rank
        else {"epochs": epochs, "steps": steps}
    )


def precision(choose: Chooser, uses: Uses | None) -> Choice | None:
    switches = {name: choose(name) for name in ("fp8", "bf16", "fp16", "tf32", "amp")}
    on = {
        name: c._replace(value=c.value and name) for name, c in switches.items() if c and c.value is not False
    }
    stated, amp, tf32 = choose("precision"), on.pop("amp", None), on.pop("tf32", None)
    if "fp8" in on:  # the rest of the model runs in one of the others
        return on["fp8"]
    if stated and stated.weak and (on or (amp and stated.value not in ("fp16", "bf16"))):
        stated = None
    if stated and stated.name.startswith("mixed") and stated.value == "fp16" and "bf16" in on:
        stated = None  # `--mixed_precision --bf16`
    found = highest([stated, *on.values()])
    if amp and (found is None or (found.value == "fp32" and found.rank <= amp.rank)):
        kind = choose("amp_dtype") or _autocast(choose, uses, amp)
        return kind if amp.value else amp
    return tf32 if tf32 and tf32.value and (found is None or found.value == "fp32") else found


def _autocast(choose: Chooser, uses: Uses | None, amp: Choice) -> Choice | None:
    kinds = (
        [amp._replace(value=choose.vocabulary.meaning("precision", f)) for f in uses.amp_dtypes]
        if uses
        else []
    )
    return agreed(
        [kind if kind.value in ("fp16", "bf16") else kind._replace(value=None) for kind in kinds]
    ) or amp._replace(value="fp16")


def workload(choose: Chooser, groups: Sequence[Choice]) -> Choice | None:
    """`groups` are the Hydra options chosen for the model, which name it unless its own keys do."""
    found = choose("workload")
    is_a_class = found and found.name in ("_target_", "class_path")
    return agreed(groups) or found if is_a_class or not found else found
