import sys
from datasets import load_from_disk
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments
import config

fold = int(sys.argv[1])
tok = AutoTokenizer.from_pretrained(config.MODEL_NAME)
data = load_from_disk(f"folds/{fold}").map(
    lambda b: tok(b["text"], truncation=True, padding="max_length", max_length=config.MAX_LEN), batched=True, batch_size=1000)
model = AutoModelForSequenceClassification.from_pretrained(config.MODEL_NAME, num_labels=3)
args = TrainingArguments(
    f"out/fold{fold}",
    per_device_train_batch_size=config.TRAIN_BATCH_SIZE,
    per_device_eval_batch_size=config.VALID_BATCH_SIZE,
    gradient_accumulation_steps=config.ACCUMULATION,
    num_train_epochs=config.EPOCHS,
    fp16=True,
)
Trainer(model=model, args=args, train_dataset=data["train"], eval_dataset=data["dev"]).train()
