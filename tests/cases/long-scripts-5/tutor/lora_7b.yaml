model:
  _component_: torchtune.models.qwen2_5.lora_qwen2_5_7b_instruct
  lora_rank: 16
tokenizer:
  _component_: torchtune.models.qwen2_5.qwen2_5_tokenizer
  max_seq_len: null
checkpointer:
  _component_: torchtune.training.FullModelHFCheckpointer
  model_type: QWEN2
lr_scheduler:
  num_warmup_steps: 100
batch_size: 2
epochs: 3
max_steps_per_epoch: null
gradient_accumulation_steps: 6
dtype: bf16
profiler: {enabled: false, warmup_steps: 5, active_steps: 2}
