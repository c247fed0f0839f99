readonly NGPU=${SLURM_GPUS:-1}
accumulation() { echo $(( GLOBAL / (MICRO * NGPU) )); }
