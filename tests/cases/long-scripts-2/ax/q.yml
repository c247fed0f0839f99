base_model: mistralai/Mistral-7B-v0.1
model_type: MistralForCausalLM
sequence_len: 8192
micro_batch_size: 2
gradient_accumulation_steps: 4
num_epochs: 4
max_steps:
bf16: auto
