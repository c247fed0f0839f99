from dataclasses import dataclass


@dataclass
class Config:
    model_name: str = "gpt2-medium"
    batch_size: int = 14
    eval_batch_size: int = 50
    eval_steps: int = 100
    max_steps: int = 100000
    seq_len: int = 768
    grad_accum_steps: int = 5
