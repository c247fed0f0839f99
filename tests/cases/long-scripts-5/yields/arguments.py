from dataclasses import dataclass, field
from typing import Optional

import transformers


@dataclass
class ModelArguments:
    model_name_or_path: str = field(default="seyonec/ChemBERTa-zinc-base-v1", metadata={"help": "e.g. bert-base-uncased"})
    reactions: Optional[str] = None
    max_seq_length: int = 160


@dataclass
class YieldTraining(transformers.TrainingArguments):
    per_device_train_batch_size: int = 16
    per_device_eval_batch_size: int = 208
    gradient_accumulation_steps: int = field(default=3)
    num_train_epochs: float = field(default=15.0)
    bf16: bool = True
