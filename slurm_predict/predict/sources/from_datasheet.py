"""The `datasheet` source: a rough figure from a model's FLOPs and a GPU's peak rates. Never a limit."""

from itertools import product

from slurm_predict.catalog.lookup import Catalog
from slurm_predict.predict.question import Question
from slurm_predict.predict.sources import roofline, work
from slurm_predict.records.estimate import Estimate, Target
from slurm_predict.records.frozen import replace
from slurm_predict.records.job import Training
from slurm_predict.stepmodel.measurement import NO_GPU, StepEstimate


def estimate(question: Question, target: Target) -> Estimate:
    catalog = question.site.catalog
    if target.gpu in (None, NO_GPU) or work.lacking(question.job, catalog):
        return Estimate()  # the sweep source has said what is missing
    method = "estimated from the GPU's power limit"
    found = work.add_up(question, target, lambda each: step(each, target, catalog), "datasheet", method)
    if found.runtime_s is None or found.lower_bound:
        return replace(found, gives_limit=False)
    return replace(found, trust="rough", why="it rests on the GPU's peak rates", gives_limit=False)


def step(training: Training, target: Target, catalog: Catalog) -> StepEstimate | str:
    """Estimates one step, or says what is missing. The interval spans all that the script leaves open."""
    cards = catalog.gpu_variants(target.gpu or "")
    if not cards:
        return f"a datasheet for {target.gpu}: an admin adds it to `gpu_names` or to gpus.toml"
    name = training.workload_written or training.workload or ""
    dataset = catalog.dataset(training.dataset or "")
    # Small images are enlarged by some programs and not by others.
    sizes = [training.input_size]
    if dataset and dataset.image_size and not training.input_size:
        sizes.append(dataset.image_size)
    found = [catalog.model(name, seq_len=training.seq_len, input_size=n, cwd=training.cwd) for n in sizes]
    models = [model for model in found if model and model.gflops_per_sample]
    if found[0] is None or (not models and found[0].input_size):
        return f"the FLOPs of {name}: it is not in models.toml; `spredict probe` needs none"
    if not models:
        return "the sequence length: add `#SPREDICT seq_len=N`"

    precisions = (training.precision,) if training.precision else roofline.USUAL_PRECISIONS
    load = roofline.Load(
        training.batch_per_gpu or 1,
        training.grad_accum or 1,
        max(work.gpus_used(training, target), 1),
        training.model_parallel,
        training.power_limit_w,
    )
    cases = [roofline.step(*case, load) for case in product(models, cards, precisions)]
    answer = roofline.spanning(cases)
    if answer is None:
        return f"the {training.precision} rate of {target.gpu}: an admin adds it to gpus.toml"
    gflops = " or ".join(dict.fromkeys(f"{model.gflops_per_sample:.3g}" for model in models))
    basis = (
        f"{gflops} GFLOPs a sample ({models[0].origin}) in {' or '.join(precisions)}, "
        f"at the peak rates of {' or '.join(card.name for card in cards)}"
    )
    return replace(answer, basis=basis)
