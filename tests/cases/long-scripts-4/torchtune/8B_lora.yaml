output_dir: /tmp/lora
tokenizer:
  _component_: torchtune.models.llama3.llama3_tokenizer
  max_seq_len: null
model:
  _component_: torchtune.models.llama3_1.lora_llama3_1_8b
  lora_rank: 16
checkpointer:
  _component_: torchtune.training.FullModelHFCheckpointer
  checkpoint_dir: /tmp/weights
  output_dir: ${output_dir}
  model_type: LLAMA3
resume_from_checkpoint: False
dataset:
  _component_: torchtune.datasets.alpaca_cleaned_dataset
batch_size: 2
lr_scheduler:
  _component_: torchtune.training.lr_schedulers.get_cosine_schedule_with_warmup
  num_warmup_steps: 100
epochs: 2
max_steps_per_epoch: null
gradient_accumulation_steps: 16
dtype: bf16
