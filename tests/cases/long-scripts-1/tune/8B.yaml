tokenizer:
  _component_: torchtune.models.llama3.llama3_tokenizer
  max_seq_len: null
model:
  _component_: torchtune.models.llama3_1.lora_llama3_1_8b
batch_size: 2
epochs: 1
max_steps_per_epoch: null
gradient_accumulation_steps: 8
dtype: bf16
profiler:
  active_steps: 2
