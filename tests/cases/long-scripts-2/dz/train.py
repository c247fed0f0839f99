import deepspeed
ds_config = {"train_batch_size": 64, "gradient_accumulation_steps": 2, "fp16": {"enabled": True}, "zero_optimization": {"stage": 1}}
engine, opt, loader, _ = deepspeed.initialize(model=net, training_data=trainset, config=ds_config)
for epoch in range(6):
    for x in loader:
        engine.backward(engine(x))
        engine.step()
