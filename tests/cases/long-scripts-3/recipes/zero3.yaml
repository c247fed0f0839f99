compute_environment: LOCAL_MACHINE
deepspeed_config:
  zero_stage: 3
  offload_optimizer_device: none
distributed_type: DEEPSPEED
mixed_precision: bf16
num_machines: 1
num_processes: 8
