#!/bin/bash
#SBATCH --gres=gpu:1
python train_app.py -m optim.lr=1e-3,1e-4 seed='range(1,4)' data.batch_size=32 trainer.max_epochs=8
