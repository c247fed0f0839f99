model_name_or_path: mistralai/Mistral-7B-v0.1
torch_dtype: bfloat16
gradient_accumulation_steps: 4
max_steps: -1
num_train_epochs: 1
per_device_eval_batch_size: 8
per_device_train_batch_size: 16
hub_model_id: zephyr-7b-sft
