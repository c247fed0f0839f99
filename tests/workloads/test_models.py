import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from slurm_predict.workloads import layers, networks, options
from slurm_predict.workloads.loop import build, train
from slurm_predict.workloads.ranks import Rank
from slurm_predict.workloads.table import WORKLOADS

# As torchvision and transformers count them; BERT with its masked-language head.
PARAMETERS = {
    "resnet18": 11_689_512,
    "resnet50": 25_557_032,
    "vit_b_16": 86_567_656,
    "bert-base-uncased": 109_514_298,
    "gpt2": 124_439_808,
    "lstm": 10_000 * 650 + 2 * 4 * 650 * (650 + 650 + 2) + 651 * 10_000,
}
CPU = Rank(0, 1, torch.device("cpu"))


@pytest.fixture(autouse=True)
def torch_defaults():
    yield
    torch.set_default_dtype(torch.float32)
    torch.set_float32_matmul_precision("highest")


@pytest.fixture
def small(monkeypatch):
    """One layer and a short vocabulary: the same code at a small part of the cost."""
    monkeypatch.setattr(networks, "LAYERS", 1)
    for name, workload in WORKLOADS.items():
        monkeypatch.setitem(WORKLOADS, name, workload._replace(classes=50))


def arguments(name, *more):
    size = ["--input-size=32"] if WORKLOADS[name].size_name == "input_size" else ["--seq-len=6"]
    return options.parse([f"--model={name}", *size, *more])


def fields(output, marker):
    lines = [line.split()[1:] for line in output.splitlines() if line.startswith(marker)]
    return [dict(word.split("=") for word in line) for line in lines]


@pytest.mark.parametrize("name", WORKLOADS)
def test_parameter_count_is_the_published_one(name):
    with torch.device("meta"):
        model = build(name, WORKLOADS[name].size)
    assert sum(weights.numel() for weights in model.parameters()) == PARAMETERS[name]


@pytest.mark.parametrize(("name", "gmacs"), [("resnet18", 1.814), ("resnet50", 4.089), ("vit_b_16", 17.564)])
def test_multiply_adds_are_the_published_ones(name, gmacs):
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        build(name, 224)(torch.empty(1, 3, 224, 224))
    assert counter.get_total_flops() / 2e9 == pytest.approx(gmacs, abs=0.001)


@pytest.mark.parametrize(
    ("name", "sees_ahead"), [("gpt2", False), ("lstm", False), ("bert-base-uncased", True)]
)
def test_only_bert_sees_later_tokens(small, name, sees_ahead):
    logits = build(name, 4).eval()(torch.tensor([[1, 2, 3, 4], [1, 2, 3, 5]]))
    assert torch.allclose(logits[0, :3], logits[1, :3], atol=1e-5) != sees_ahead


@pytest.mark.parametrize(
    ("name", "precision"),
    [("resnet18", "fp64"), ("resnet50", "tf32"), ("vit_b_16", "bf16"), ("bert-base-uncased", "fp32"),
     ("gpt2", "fp16"), ("lstm", "fp32")],
)  # fmt: skip
def test_training_reaches_every_parameter(small, monkeypatch, capsys, name, precision):
    """DDP fails on a parameter that gets no gradient."""
    models = []
    monkeypatch.setattr(
        "slurm_predict.workloads.loop.build", lambda *a: models.append(build(*a)) or models[0]
    )
    train(arguments(name, "--batch-size=2", "--steps=2", f"--precision={precision}"), CPU)
    output = capsys.readouterr().out
    assert all(weights.grad is not None for weights in models[0].parameters())
    assert 0 < float(output.split()[-1]) < 100  # the last loss
    last = fields(output, "SPREDICT_PROGRESS")[-1]
    assert (last["step"], last["samples"]) == ("2", "4")
    assert last.get("tokens") == (None if WORKLOADS[name].size_name == "input_size" else "24")
    assert fields(output, "SPREDICT_ABOUT")[0]["gpu"] == "none"


def test_epochs_keep_the_last_partial_batch(small, capsys):
    train(arguments("vit_b_16", "--batch-size=2", "--epochs=2", "--samples=3"), CPU)
    assert fields(capsys.readouterr().out, "SPREDICT_PROGRESS")[-1]["step"] == "4"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--model=lstm --steps=1", "needs --batch-size"),
        ("--model=lstm --batch-size=0 --steps=1", "less than 1"),
        ("--model=lstm --batch-size=1 --epochs=1", "needs --samples"),
        ("--model=lstm --batch-size=1 --steps=1 --input-size=8", "has no --input-size"),
        ("--model=lstm --batch-size=1 --steps=1 --workers=-1", "negative"),
    ],
)
def test_bad_options_are_refused(capsys, words, message):
    with pytest.raises(SystemExit):
        options.parse(words.split())
    assert message in capsys.readouterr().err


def test_layers_that_do_the_same_work_are_timed_once():
    with torch.device("meta"):
        distinct, counts = layers.distinct_layers(build("resnet18", 224), torch.empty(2, 3, 224, 224))
    assert (len(distinct), sum(counts.values())) == (12, 21)
    assert [use.sample_shape for use in distinct if not use.needs_gradient] == [(3, 224, 224)]


@pytest.mark.parametrize("name", ["vit_b_16", "gpt2"])
def test_layer_times_are_reported_for_each_batch_size(small, capsys, name):
    layers.time_layers(arguments(name, "--precision=bf16", "--time-layers", "2", "1"), CPU)
    lines = fields(capsys.readouterr().out, "SPREDICT_LAYERS")
    assert [line["batch"] for line in lines] == ["1", "2"]
    assert all(float(line["time_s"]) > 0 for line in lines)
