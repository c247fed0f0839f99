from dataclasses import dataclass, field
import tyro
@dataclass
class Args:
    model_name: str = "gpt2"
    run_name: str = "llama-ablation"
    batch_size: int = field(default=12, metadata={"help": "per device"})
    eval_batch_size: int = 64
    grad_accum_steps: int = 5
    max_steps: int = 100_000
    seq_len: int = 2**8
    dtype: str = "bfloat16"
args = tyro.cli(Args)
train(args)
