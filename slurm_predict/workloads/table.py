"""What each workload is. Readable without PyTorch."""

from typing import NamedTuple


class Workload(NamedTuple):
    builder: str  # its name in `networks`
    size_name: str  # the setting that gives the input's size
    size: int
    classes: int  # or the vocabulary's size
    optimizer: str
    scored_share: float = 1.0  # the share of the tokens that the loss counts


WORKLOADS = {
    "resnet18": Workload("resnet18", "input_size", 224, 1000, "sgd"),
    "resnet50": Workload("resnet50", "input_size", 224, 1000, "sgd"),
    "vit_b_16": Workload("VisionTransformer", "input_size", 224, 1000, "adamw"),
    "bert-base-uncased": Workload("Bert", "seq_len", 128, 30522, "adamw", 0.15),
    "gpt2": Workload("Gpt2", "seq_len", 1024, 50257, "adamw"),
    "lstm": Workload("LanguageModel", "seq_len", 35, 10000, "sgd"),
}
PRECISIONS = ("fp64", "fp32", "tf32", "fp16", "bf16")
