# shared by all pretraining runs
SIZE=base
TOTAL_UPDATES=125000    # Total number of training steps
WARMUP_UPDATES=10000
PEAK_LR=0.0005
TOKENS_PER_SAMPLE=512
MAX_SENTENCES=16        # per GPU
UPDATE_FREQ=32
