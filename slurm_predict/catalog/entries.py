"""What the catalog knows of a GPU, a model and a data set. `None` is unknown."""

from slurm_predict.catalog.fact_tables import require_positive
from slurm_predict.records.frozen import frozen, replace

# A precision that the card has no units for runs on those of the next wider one.
_WIDER = {"fp8": "bf16", "bf16": "fp32", "fp16": "fp32", "tf32": "fp32"}


@frozen
class GpuFacts:
    """A datasheet. The rates are dense peaks in TFLOP/s, on tensor cores where the card has them."""

    memory_gb: float
    bandwidth_gb_s: float
    fp32: float
    power_w: float | None = None  # the default limit
    fp64: float | None = None
    tf32: float | None = None
    fp16: float | None = None
    bf16: float | None = None
    fp8: float | None = None
    mig_slices: int | None = None
    name: str = ""

    def __post_init__(self) -> None:
        require_positive(self)

    @property
    def memory_mib(self) -> float:
        """Datasheets write GB but mean GiB, so the factor is 1024."""
        return self.memory_gb * 1024

    def tflops(self, precision: str) -> float | None:
        if precision not in (*_WIDER, "fp32", "fp64"):
            return None
        rate: float | None = getattr(self, precision)
        if rate is None and precision in _WIDER:
            return self.tflops(_WIDER[precision])
        return rate

    def sliced(self, profile: str) -> "GpuFacts | None":
        """Return a MIG slice such as `3g.20gb`, if the card has it. A slice's power is unknown."""
        slices, memory_gb = map(int, profile.removesuffix("gb").split("g."))
        if not self.mig_slices or not 0 < slices <= self.mig_slices or not 0 < memory_gb <= self.memory_gb:
            return None
        rates = {name: getattr(self, name) for name in (*_WIDER, "fp32", "fp64")}
        return replace(
            self,
            name=f"{self.name} MIG {profile}",
            memory_gb=memory_gb,
            bandwidth_gb_s=self.bandwidth_gb_s * memory_gb / self.memory_gb,
            power_w=None,
            mig_slices=None,
            **{name: rate * slices / self.mig_slices for name, rate in rates.items() if rate},
        )


@frozen
class ModelFacts:
    """A model's size, and the cost of one sample's forward pass. A text model's cost needs a `seq_len`."""

    params_m: float
    gflops_per_sample: float | None = None  # 2 per multiply-add
    activations_m: float | None = None  # outputs of convolutions and matrix products, as timm counts them
    seq_len: int | None = None
    input_size: int | None = None
    convolutional: bool = False  # most of its FLOPs are convolutions, which PyTorch runs in TF32 by default
    origin: str = ""  # the table entry or the file that the facts come from
    scores_m: float = 0  # the attention scores among the activations, which fused kernels never store


@frozen
class DatasetFacts:
    samples: int  # in the training split
    image_size: int | None = None  # given only for small images, which a program may or may not enlarge

    def __post_init__(self) -> None:
        require_positive(self)
