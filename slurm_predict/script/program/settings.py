"""From the words of a program to the length, precision and model of its training."""

from collections.abc import Sequence

from slurm_predict.script.program.choice import Choice, Chooser, Settings, agreed, divided, highest, value_of
from slurm_predict.script.program.doubts import counts_passes, ends_the_loop
from slurm_predict.script.program.facts import CONFIG, DEFAULT
from slurm_predict.script.program.uses import Uses


def length(choose: Chooser, uses: Uses | None, accum: Choice | None) -> Settings:
    epochs, steps = choose("epochs"), choose("steps")
    if "epochs_are_passes_over_a_rollout" in choose.vocabulary.rules and not choose.by_name("epochs"):
        epochs = None
    if (
        steps
        and uses
        and uses.values.get("steps")
        and not choose.by_name("steps")
        and value_of(accum, 1) != 1
    ):
        steps = steps._replace(value=None)  # the turns of a loop may be passes
    if steps and uses and accum and accum.value != 1 and counts_passes(uses, steps.name, accum.name):
        steps = divided(steps, accum.value)
    if passes := choose("passes"):
        steps = divided(passes, value_of(accum, 1))
    whole = value_of(choose("global_batch"))
    if not steps and (samples := choose("length_samples")):
        steps = samples._replace(value=samples.value and whole and samples.value // whole)
        steps = (
            steps._replace(value=None)
            if value_of(choose("length_varies")) or choose("length_tokens")
            else steps
        )
    if epochs and value_of(choose("length_varies")):
        epochs = epochs._replace(value=None)
    if not (epochs and steps):
        return {"epochs": epochs, "steps": steps}
    if "steps_replace_epochs" in choose.vocabulary.rules and not steps.weak:
        return {"steps": steps} if steps.value or steps.rank >= CONFIG else {"epochs": epochs}
    if uses and not choose.by_name("epochs") and not epochs.value and ends_the_loop(uses, steps.name):
        return {"steps": steps}
    if steps.weak or (steps.rank <= DEFAULT < epochs.rank):
        return {"epochs": epochs}
    return (
        {"steps": steps}
        if epochs.weak or epochs.rank <= DEFAULT < steps.rank
        else {"epochs": epochs, "steps": steps}
    )


def precision(choose: Chooser, uses: Uses | None) -> Choice | None:
    found, off = _precision_asked_for(choose, uses), choose("full_precision")
    if not found or found.value not in ("fp16", "bf16"):
        return found
    cast_to = {choose.vocabulary.meaning("precision", fact) for fact in uses.amp_dtypes} if uses else set()
    is_turned_off = off and off.value is not False and off.rank >= found.rank
    is_another = cast_to == {"fp16", "bf16"} - {found.value}
    return found._replace(value=None) if is_turned_off or is_another else found


def _precision_asked_for(choose: Chooser, uses: Uses | None) -> Choice | None:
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
    if stated and stated.value == "fp16" and (kind := choose("amp_dtype")) and kind.value != "fp16":
        # A word such as AmpOptimWrapper only turns mixed precision on, and leaves the type to another.
        stated = kind if stated.weak else highest([stated, kind])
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
