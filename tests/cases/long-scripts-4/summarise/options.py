from dataclasses import dataclass, field


@dataclass
class TrainConfig:
    output_dir: str = "out"
    model_name: str = "google/flan-t5-large"
    batch_size: int = 6
    eval_batch_size: int = 24
    gradient_accumulation_steps: int = field(default=5, metadata={"help": "micro batches per update"})
    max_steps: int = 4_000
    warmup_steps: int = 300
    max_seq_length: int = 384
    precision: str = "bf16"
