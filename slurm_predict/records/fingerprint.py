"""What decides how a training behaves on other hardware. `None` is not measured."""

from slurm_predict.records.frozen import frozen


@frozen
class Fingerprint:
    """One process of a training, on the device that it had. Shares run from 0 to 1."""

    params_m: float | None = None
    trainable_params_m: float | None = None
    gflops_per_step: float | None = None  # of all its forward and backward passes, 2 for a multiply-add
    activations_m_per_step: float | None = None  # outputs of convolutions and matrix products, forward only
    precision: str | None = None  # in which most of those FLOPs were really done
    step_s: float | None = None  # without pauses
    data_wait_share: float | None = None  # of a step
    host_share: float | None = None  # of a step, in which the device waited for the host; data included
    utilisation: float | None = None
    memory_utilisation: float | None = None  # of the memory controller
    power_w: float | None = None  # of one GPU
    gpu_memory_mib: float | None = None  # peak
