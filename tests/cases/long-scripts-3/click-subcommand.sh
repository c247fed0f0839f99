#!/bin/bash
#SBATCH --gres=gpu:1
poetry run python seg/cli.py prepare
poetry run python seg/cli.py train -n 55
poetry run python seg/cli.py evaluate --batch-size 100
