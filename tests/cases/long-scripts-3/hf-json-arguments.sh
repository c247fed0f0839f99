#!/bin/bash
#SBATCH --gres=gpu:1
uv run --frozen --with accelerate python ner/run_ner.py ner/args.json
