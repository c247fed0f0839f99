from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments
checkpoint = "distilbert-base-uncased"
tok = AutoTokenizer.from_pretrained(checkpoint)
data = raw.map(lambda b: tok(b["text"], truncation=True, max_length=384), batched=True, batch_size=1000)
model = AutoModelForSequenceClassification.from_pretrained(checkpoint)
args = TrainingArguments("out", per_device_train_batch_size=16, per_device_eval_batch_size=64,
                         gradient_accumulation_steps=2, num_train_epochs=5, fp16=True)
Trainer(model, args, train_dataset=data["train"]).train()
