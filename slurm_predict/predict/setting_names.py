"""What the name of a flag, variable or configuration key says about its effect on a job's time."""

import re
from functools import cache

IRRELEVANT, OUTPUT, DATA = "irrelevant", "output", "data"
_PLACE = "(_?(dir|directory|folder|path|file|root|name|prefix))"
_COUNT = "(n|num|nb|max|total)_?"

# The first that matches the whole name wins. The other kinds are fields of `Training`.
_KINDS = {
    IRRELEVANT: r"""
        (?!(n|num|nb)_)(\w*_)?seed(_everything)? | random_state
      | (wandb|mlflow|comet|neptune)(_\w+)? | (run|exp|experiment|job)_?id | report_to
      | (\w*_)?(lr|learning_?rate|weight_decay|wd|momentum|dropout|label_smoothing) | adam_\w+
      | (lr_)?(scheduler|schedule|sched)_type | lr_(scheduler|schedule) | (lr_)?warmup(_\w+)?
      | max_grad_norm | grad_clip | clip_grad
      | (master|main_process)_(port|addr|ip) | port | rdzv_\w+ | dist_url | (local|node|machine)_rank
    """,
    OUTPUT: rf"""
        (out|outputs?|results?|logs?){_PLACE}? | o | save(_to)? | comment | notes | project(_name)?
      | (\w*_)?(out|output|save|log|logs|logging|results?|tb|tensorboard){_PLACE}
      | (work|run|exp|experiment|job)_?(dir|folder|name) | (ckpt|checkpoints?|default_root)_?(dir|folder)
    """,
    "epochs": rf"({_COUNT})?(train(ing)?_)?epochs?",
    "steps": rf"({_COUNT})?(train(ing)?_)?(steps|iters?|iterations|updates?)",
    "batch_per_gpu": r"(per_device_|per_gpu_|train_|micro_|global_)*(batch(_?size)?|bsz?)(_per_gpu)?",
    "grad_accum": r"(grad(ient)?_)?accum(ulation)?(_steps|_iter)? | accumulate_grad_batches | update_freq",
    "loader_workers": r"(dataloader_)?(n_|num_)?workers",
    "gpus": rf"({_COUNT})?(gpus?|devices|nodes|processes|machines) | nproc_per_node | world_size",
    DATA: rf"""
        (train(ing)?_?|input_|raw_)?(data|datasets?|corpus|manifest|inputs?){_PLACE}?
      | (train|val|valid|validation|images?|img|root){_PLACE}
    """,
}


@cache
def _pattern() -> re.Pattern[str]:
    return re.compile("|".join(f"(?P<{kind}>{names})" for kind, names in _KINDS.items()), re.VERBOSE)


@cache
def kind_of(name: str) -> str | None:
    """Of a dotted name, such as `trainer.max_epochs` or `run.dir`, the last two parts count."""
    parts = name.strip("-+\"'").lower().replace("-", "_").split(".")
    match = _pattern().fullmatch(parts[-1]) or _pattern().fullmatch("_".join(parts[-2:]))
    return match.lastgroup if match else None
