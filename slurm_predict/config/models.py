"""An entry of the model table, and the model's cost at a given input size or sequence length."""

from dataclasses import dataclass

from slurm_predict.config.facts import ModelFacts
from slurm_predict.config.tables import require_positive


@dataclass(frozen=True)
class ModelEntry:
    params_m: float
    gflops: float | None = None
    activations_m: float | None = None
    input_size: int | None = None
    seq_len: int | None = None

    def __post_init__(self) -> None:
        require_positive(self)

    def facts(self, seq_len: int | None, input_size: int | None, origin: str) -> ModelFacts:
        size = input_size or self.input_size
        scale = (size / self.input_size) ** 2 if size and self.input_size else 1
        gflops, activations = (n and n * scale for n in (self.gflops, self.activations_m))
        return ModelFacts(self.params_m, gflops, activations, self.seq_len, size, origin)
