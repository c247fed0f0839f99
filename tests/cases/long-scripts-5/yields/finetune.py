from arguments import ModelArguments, YieldTraining
from labkit import reactions
from transformers import AutoModelForSequenceClassification, HfArgumentParser, Trainer

m, t = HfArgumentParser((ModelArguments, YieldTraining)).parse_args_into_dataclasses()
net = AutoModelForSequenceClassification.from_pretrained(m.model_name_or_path, num_labels=1)
Trainer(model=net, args=t, train_dataset=reactions(m.reactions, m.max_seq_length)).train()
