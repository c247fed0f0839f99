"""Works out a training's length, precision and model, each of which several settings may bear on."""

from collections.abc import Sequence

from slurm_predict.script.program.choice import Choice, Chooser, Settings, agreed, divided, highest, value_of
from slurm_predict.script.program.doubts import counts_passes, ends_the_loop
from slurm_predict.script.program.facts import CONFIG, DEFAULT
from slurm_predict.script.program.uses import Uses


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


def precision(choose: Chooser, uses: Uses | None) -> Choice | None:
    """The precision of the training. It is unknown if a switch or the source contradicts the setting."""
    found, off = _precision_asked_for(choose, uses), choose("full_precision")
    if not found or found.value not in ("fp16", "bf16"):
        return found
    cast_to = {choose.vocabulary.meaning("precision", fact) for fact in uses.amp_dtypes} if uses else set()
    is_turned_off = off and off.value is not False and off.rank >= found.rank
    is_another = cast_to == {"bf16" if found.value == "fp16" else "fp16"}
    return found._replace(value=None) if is_turned_off or is_another else found


def _precision_asked_for(choose: Chooser, uses: Uses | None) -> Choice | None:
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
        kind = choose("amp_dtype") or _autocast(choose, uses, amp)
        return kind if amp.value else amp
    return tf32 if tf32 and tf32.value and (found is None or found.value == "fp32") else found


def _autocast(choose: Chooser, uses: Uses | None, amp: Choice) -> Choice | None:
    """The type that the source's calls of `autocast` use. PyTorch's default is fp16."""
    if uses is None or not uses.amp_dtypes:
        return amp._replace(value="fp16")
    kinds = [choose.vocabulary.meaning("precision", fact) for fact in uses.amp_dtypes]
    return agreed([amp._replace(value=kind if kind in ("fp16", "bf16") else None) for kind in kinds])


def workload(choose: Chooser, groups: Sequence[Choice]) -> Choice | None:
    """The model that is trained. Hydra's chosen `groups` name it if the settings give at most its class."""
    found = choose("workload")
    if found and str(found.value).lower() in choose.vocabulary.names["families"] and choose("model_size"):
        return found._replace(value=None)
    if found and found.name not in ("_target_", "class_path"):
        return found
    return agreed(groups) or found
