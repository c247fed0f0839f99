import sys
from dataclasses import dataclass, field
from transformers import HfArgumentParser, Trainer, TrainingArguments


@dataclass
class Args:
    model_name_or_path: str = field(default="bert-base-cased")
    max_seq_length: int = field(default=192, metadata={"help": "tokens"})


parser = HfArgumentParser((Args, TrainingArguments))
if len(sys.argv) == 2 and sys.argv[1].endswith(".json"):
    args, training = parser.parse_json_file(json_file=sys.argv[1])
else:
    args, training = parser.parse_args_into_dataclasses()
Trainer(args=training).train()
