#!/bin/bash
#SBATCH --gres=gpu:rtx8000:4
export SINGULARITYENV_EPOCHS=5
EPOCHS=50
srun --cpu-bind=none singularity exec --nv --overlay /scratch/$USER/ov.ext3:ro -B /scratch -e \
  /images/cuda12.sif /bin/bash -c 'cd /work; conda run --no-capture-output -n t5 python -m torch.distributed.run --nproc-per-node gpu run_summarization.py --model_name_or_path t5-base --do_train --per_device_train_batch_size=24 --num_train_epochs $EPOCHS --bf16'
