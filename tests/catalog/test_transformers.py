"""The count from shapes, against what transformers builds and PyTorch executes."""

import json
import os

import pytest

from slurm_predict.catalog.huggingface import MOST_CONFIG_BYTES, entry_for
from slurm_predict.catalog.lookup import Catalog

TOKENS = 48
SMALL = {"num_hidden_layers": 2}
GROUPED = SMALL | {"hidden_size": 1024, "num_attention_heads": 16, "num_key_value_heads": 4}
EXPERTS = GROUPED | {"num_experts_per_tok": 2}
FAMILIES = [
    *(
        (name, "CausalLM", GROUPED)
        for name in ("llama", "mistral", "qwen2", "qwen3", "phi3", "olmo", "olmo2")
    ),
    *(
        (name, "CausalLM", GROUPED)
        for name in ("granite", "stablelm", "gemma", "gemma2", "gemma3_text", "cohere")
    ),
    *((name, "CausalLM", GROUPED) for name in ("smollm3", "phi", "starcoder2")),
    *(
        (name, "CausalLM", SMALL)
        for name in ("gpt_neox", "gptj", "mpt", "falcon", "gpt2", "gpt_bigcode", "opt")
    ),
    ("bloom", "CausalLM", SMALL | {"hidden_size": 512}),
    (
        "falcon",
        "CausalLM",
        SMALL
        | {
            "new_decoder_architecture": True,
            "hidden_size": 1024,
            "num_attention_heads": 16,
            "num_kv_heads": 2,
        },
    ),
    ("gpt_neo", "CausalLM", {"num_layers": 2, "attention_types": [[["global", "local"], 1]]}),
    ("mixtral", "CausalLM", EXPERTS),
    ("qwen3_moe", "CausalLM", EXPERTS),
    ("olmoe", "CausalLM", EXPERTS),
    *((name, "", {}) for name in ("bert", "roberta", "xlm-roberta", "camembert", "distilbert", "mpnet")),
    ("electra", "", {"embedding_size": 256}),
    ("esm", "", {"vocab_size": 33, "position_embedding_type": "rotary", "pad_token_id": 1}),
    ("modernbert", "", SMALL),
    ("t5", "Seq2SeqLM", {"num_layers": 2, "num_decoder_layers": 3}),
    ("t5", "Seq2SeqLM", {"num_layers": 2, "feed_forward_proj": "gated-gelu", "num_heads": 6}),
    *((name, "Seq2SeqLM", {"encoder_layers": 2, "decoder_layers": 1}) for name in ("bart", "mbart")),
    *((name, "image", {}) for name in ("vit", "deit", "beit")),
]
LLAMA = {"model_type": "llama", "num_hidden_layers": 32, "hidden_size": 4096, "num_attention_heads": 32,
         "intermediate_size": 11008, "vocab_size": 32000}  # fmt: skip


@pytest.mark.parametrize(("family", "head", "changes"), FAMILIES, ids=[case[0] for case in FAMILIES])
def test_the_count_agrees_with_pytorch(family, head, changes):
    import torch
    import transformers

    from tests.catalog.counting import count

    config = transformers.AutoConfig.for_model(family, **changes)
    facts = entry_for(json.loads(config.to_json_string())).facts(TOKENS, None, "")
    builder = getattr(transformers, f"AutoModelFor{head}" if head.endswith("LM") else "AutoModel")
    experts = {"experts_implementation": "batched_mm"} if "num_experts_per_tok" in changes else {}
    with torch.device("meta"):
        model = builder.from_config(config, attn_implementation="eager", **experts)
        tokens = torch.zeros(1, TOKENS, dtype=torch.long)
        inputs = {"pixel_values": torch.empty(1, 3, 224, 224)} if head == "image" else {"input_ids": tokens}
        inputs |= {"decoder_input_ids": tokens} if head == "Seq2SeqLM" else {}
        counted = count(model, **inputs)[:3]
    assert (facts.params_m, facts.gflops_per_sample, facts.activations_m) == pytest.approx(counted, rel=0.012)


def save(folder, config=LLAMA):
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    return folder / "config.json"


@pytest.fixture
def catalog(tmp_path):
    return Catalog(user_env={"HOME": str(tmp_path)})


def test_a_folder_is_read_even_if_its_name_lost_its_case(tmp_path, catalog):
    path = save(tmp_path / "Models" / "Our-LM")
    for name in ("models/our-lm", "./Models/Our-LM/", "models/our-lm/config.json", str(path.parent).lower()):
        facts = catalog.model(name, seq_len=2048, cwd=str(tmp_path))
        assert (facts.origin, round(facts.params_m)) == (str(path), 6738)
        assert facts.gflops_per_sample == Catalog().model("llama-2-7b", seq_len=2048).gflops_per_sample


def test_a_folder_outranks_the_name_that_it_has(tmp_path, catalog):
    save(tmp_path / "pruned" / "llama-2-7b", LLAMA | {"num_hidden_layers": 16})
    assert round(catalog.model("pruned/llama-2-7b", cwd=tmp_path).params_m) == 3500


@pytest.mark.parametrize(
    ("variable", "hub"),
    [
        ("HOME", ".cache/huggingface/hub"),
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HF_HOME", "hub"),
        ("HF_HUB_CACHE", ""),
    ],
)
def test_the_hub_cache_gives_its_main_revision(tmp_path, variable, hub):
    repository = tmp_path / hub / "models--Lab--Our-LM"
    for revision, layers in (("a", 1), ("b", 32), ("c", 2)):
        save(repository / "snapshots" / revision, LLAMA | {"num_hidden_layers": layers})
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("b\n")
    assert round(Catalog(user_env={variable: str(tmp_path)}).model("lab/our-lm").params_m) == 6738


def test_without_a_users_environment_no_file_of_theirs_is_read(tmp_path):
    assert Catalog().model(str(save(tmp_path / "lm").parent), cwd=tmp_path) is None


@pytest.mark.parametrize(
    "config",
    [
        [],
        {},
        LLAMA | {"model_type": "mamba"},
        LLAMA | {"model_type": ["llama"]},
        LLAMA | {"hidden_size": "4096"},
        LLAMA | {"num_attention_heads": 0},
        LLAMA | {"num_hidden_layers": 10**400},
        LLAMA | {"vocab_size": None},
        LLAMA | {"intermediate_size": None},
        LLAMA | {"model_type": "opt", "word_embed_proj_dim": 512},
        LLAMA | {"padding": " " * MOST_CONFIG_BYTES},
    ],
    ids=range(11),
)
def test_a_configuration_that_is_not_understood_gives_nothing(tmp_path, catalog, config):
    save(tmp_path / "lm", config)
    assert catalog.model("lm", seq_len=8, cwd=tmp_path) is None


def test_odd_files_and_names_give_nothing(tmp_path, catalog):
    save(tmp_path / "cut").write_text('{"model_type": "lla')
    (tmp_path / "pipe").mkdir()
    os.mkfifo(tmp_path / "pipe" / "config.json")
    for name in ("cut", "pipe", "a\0b", "x" * 5000, "/", "..", "cut/config.json/more"):
        assert catalog.model(name, cwd=tmp_path) is None
