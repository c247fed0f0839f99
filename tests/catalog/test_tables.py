import pytest

from slurm_predict.catalog.entries import DatasetFacts, GpuFacts, ModelEntry
from slurm_predict.catalog.lookup import Catalog
from slurm_predict.catalog.names import squashed
from slurm_predict.errors import InputError
from slurm_predict.records.codec import decode
from slurm_predict.resources import shipped_table

CATALOG = Catalog()


@pytest.mark.parametrize(
    ("file", "kind", "find"),
    [
        ("gpus.toml", GpuFacts, CATALOG.gpu),
        ("models.toml", ModelEntry, CATALOG.model),
        ("datasets.toml", DatasetFacts, CATALOG.dataset),
    ],
)
def test_every_shipped_entry_is_valid_distinct_and_found_by_its_name(file, kind, find):
    entries = shipped_table(file)
    assert len({squashed(name) for name in entries}) == len(entries)
    for name, entry in entries.items():
        assert find(name) is not None, name
        if isinstance(entry, str):
            assert find(name) == find(entry), name
        else:
            decode(kind, entry, typed_by_hand=True)


def test_shipped_gpus_are_told_apart_and_have_dense_rates():
    for name, entry in shipped_table("gpus.toml").items():
        if isinstance(entry, dict):
            (card,) = CATALOG.gpu_variants(name)
            assert card.name == name
            assert card.fp64 <= card.fp32 <= card.tflops("tf32") <= card.tflops("fp16")
            assert card.fp8 is None or card.fp8 == pytest.approx(2 * card.bf16, rel=0.02)


@pytest.mark.parametrize(
    "names",
    [
        ["resnet50", "ResNet-50", "microsoft/resnet-50", "resnet50.a1_in1k", "torchvision.models.resnet50"],
        [
            "bert-base-uncased",
            "bert_base_uncased",
            "google-bert/bert-base-uncased",
            "/models/bert-base-uncased/",
        ],
        ["vit_b_16", "vit_base_patch16_224", "google/vit-base-patch16-224", "ViT-B-16", "ViT-B/16"],
        [
            "llama-2-7b",
            "meta-llama/Llama-2-7b-chat-hf",
            "llama2_7b",
            "hub/models--meta-llama--Llama-2-7b-hf/snapshots/0a",
        ],
        ["llama3_1_8b", "meta-llama/Meta-Llama-3.1-8B-Instruct"],
        ["mistral-7b", "mistralai/Mistral-7B-Instruct-v0.2"],
        ["yolov8m", "yolov8m.pt", "cfg/yolov8m.yaml"],
        ["my_own_net", "My-Own-Net"],
    ],
    ids=lambda names: names[0],
)
def test_spellings_of_a_model_share_a_key(names):
    assert len({CATALOG.workload_key(name) for name in names}) == 1


def test_different_models_have_different_keys():
    names = [
        "gpt3-2.7b",
        "gpt3-27b",
        "gemma-2-7b",
        "gemma-27b",
        "gemma-2-27b",
        "resnet50",
        "resnet50d",
        "resnet5",
    ]
    names += ["mnasnet1_0", "mnasnet10", "gpt2", "gpt2-xl", "nets.a", "nets.b", "卷积", "网络", "-", "_"]
    assert len({CATALOG.workload_key(name) for name in names}) == len(names)


@pytest.mark.parametrize(
    "name",
    [
        "",
        "vit",
        "bert",
        "llama",
        "resnet",
        "resnet50_fpn",
        "fasterrcnn_resnet50",
        "gpt2-run3",
        "yolov8m-seg.pt",
    ],
)
def test_a_name_that_only_resembles_a_model_is_unknown(name):
    assert CATALOG.model(name) is None


def test_cost_follows_the_input():
    assert CATALOG.model("resnet50", input_size=448).gflops_per_sample == pytest.approx(4 * 8.178)
    assert CATALOG.model("resnet50", seq_len=512).gflops_per_sample == 8.178
    # As in timm's benchmark tables: attention grows faster than the area.
    vit = CATALOG.model("vit_b_16", input_size=384)
    assert (vit.gflops_per_sample, vit.activations_m) == pytest.approx((111.1, 101.56), rel=0.01)


def test_a_text_model_has_no_cost_without_a_length():
    facts = CATALOG.model("gpt2")
    assert (round(facts.params_m), facts.gflops_per_sample, facts.activations_m) == (124, None, None)


@pytest.mark.parametrize(
    ("name", "samples"),
    [
        ("ImageNet", 1_281_167),
        ("ILSVRC/imagenet-1k", 1_281_167),
        ("/data/ILSVRC2012/train/", 1_281_167),
        ("CIFAR-10", 50_000),
        ("torch/cifar100", 50_000),
        ("rajpurkar/squad_v2", 130_319),
        ("imagenet100", None),
        ("imagenet/val", None),
        ("imagenet21k", None),
        ("wikitext", None),
    ],
)
def test_data_sets(name, samples):
    facts = CATALOG.dataset(name)
    assert (facts and facts.samples) == samples


def test_a_site_adds_and_replaces_entries(tmp_path):
    (tmp_path / "gpus.toml").write_text(
        'fast = "Z9"\nold = "a6000"\n[Z9]\nmemory_gb = 8\nbandwidth_gb_s = 100\nfp32 = 5\n'
        "[A100-SXM4-80GB]\nmemory_gb = 80\nbandwidth_gb_s = 2039\nfp32 = 19.5\npower_w = 500\n"
    )
    (tmp_path / "models.toml").write_text(
        'baseline = "ResNet-50"\nspeech = { params_m = 9, gflops = 2, seq_len = 100 }\n'
        "[lab-lm.shape]\nlayers = 12\nhidden = 768\nheads = 12\nffn = 3072\nvocab = 50257\ntied = true\n"
    )
    (tmp_path / "datasets.toml").write_text("ImageNet = { samples = 1000 }\nscans = { samples = 77 }\n")
    catalog = Catalog(tmp_path)
    assert catalog.gpu("NVIDIA Z9") == catalog.gpu("fast") == GpuFacts(8, 100, 5, name="Z9")
    assert catalog.gpu("old").name == "RTXA6000"
    assert [card.power_w for card in catalog.gpu_variants("a100")] == [500]
    assert catalog.workload_key("baseline") == catalog.workload_key("resnet50")
    assert catalog.model("speech", seq_len=300).gflops_per_sample == 6
    lab, gpt2 = (catalog.model(name, seq_len=64) for name in ("lab_lm", "gpt2"))
    assert lab.gflops_per_sample == gpt2.gflops_per_sample
    assert [catalog.dataset(name).samples for name in ("scans", "imagenet-1k", "mnist")] == [77, 1000, 60_000]


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        (
            "gpus",
            "[z9]\nmemory_gb = 8\nbandwidth_gb_s = 1\nfp32 = -5\n",
            "line 4: z9.fp32: must be more than 0",
        ),
        ("gpus", "[z9]\nmemory_gb = inf\nbandwidth_gb_s = 1\nfp32 = 5\n", "line 2: z9.memory_gb: must be"),
        ("gpus", "[z9]\nmemory = 8\n", "line 2: z9.memory: unknown name; did you mean 'memory_gb'"),
        ("gpus", "[z9]\nmemory_gb = 8\n", "line 1: z9: bandwidth_gb_s is missing"),
        ("gpus", "[z9\n", "line 1: not valid TOML"),
        ("models", "[net]\ngflops = 2\n", "params_m or shape is missing"),
        ("models", "[net.shape]\nlayers = 1\nhidden = 8\nheads = 2\nffn = 8\n", "vocab is missing"),
        ("models", '\nnet = "resnet5o"\n', "line 2: net: no entry is 'resnet5o'; did you mean 'resnet50'"),
        ("models", 'resnet50 = "resnet18"\nresnet18 = "resnet50"\n', "line 1: resnet50: .* circle"),
        ("datasets", "a-b = { samples = 1 }\nA_B = { samples = 2 }\n", "line 2: A_B: the same name as a-b"),
        ("datasets", "scans = { samples = 1.5 }\n", "line 1: scans.samples: expected a whole number"),
    ],
)
def test_a_wrong_entry_is_refused_by_line(tmp_path, file, text, message):
    (tmp_path / f"{file}.toml").write_text(text)
    catalog = Catalog(tmp_path)
    with pytest.raises(InputError, match=f"{file}.toml.*{message}"):
        getattr(catalog, file[:-1])("anything")
