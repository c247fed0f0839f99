#!/bin/bash
#SBATCH --gres=gpu:2
tune download meta-llama/Llama-3.2-1B --output-dir /tmp/l
tune run --nnodes 1 --nproc_per_node 2 lora_finetune_distributed --config llama3_2/1B_lora \
  batch_size=5 gradient_accumulation_steps=6 epochs=2 dtype=bf16 tokenizer.max_seq_len=2048 max_steps_per_epoch=100
