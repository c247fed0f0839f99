import os, fire, transformers
def train(base_model: str = "", batch_size: int = 128, micro_batch_size: int = 4, num_epochs: int = 3, cutoff_len: int = 256):
    gradient_accumulation_steps = batch_size // micro_batch_size
    world_size = int(os.environ.get("WORLD_SIZE", 1))
    ddp = world_size != 1
    if ddp:
        gradient_accumulation_steps = gradient_accumulation_steps // world_size
    trainer = transformers.Trainer(model=load(base_model), args=transformers.TrainingArguments(
        per_device_train_batch_size=micro_batch_size, gradient_accumulation_steps=gradient_accumulation_steps, num_train_epochs=num_epochs))
    trainer.train()
if __name__ == "__main__":
    fire.Fire(train)
