"""An entry of the model table, and the model's cost at a given input size or sequence length."""

from slurm_predict.config.facts import ModelFacts
from slurm_predict.config.tables import require_positive
from slurm_predict.config.transformer import Shape
from slurm_predict.records.codec import Mismatch
from slurm_predict.records.frozen import frozen, replace


@frozen
class ModelEntry:
    """Either a transformer's `shape`, or figures for one sample of `input_size` or `seq_len`."""

    params_m: float | None = None
    gflops: float | None = None
    activations_m: float | None = None
    input_size: int | None = None
    seq_len: int | None = None
    convolutional: bool = False
    shape: Shape | None = None

    def __post_init__(self) -> None:
        require_positive(self)
        if self.shape is None and self.params_m is None:
            raise Mismatch("params_m or shape is missing")
        if self.shape and (self.params_m or self.gflops or self.activations_m):
            raise Mismatch("a shape takes the place of params_m, gflops and activations_m", ("shape",))
        if self.shape and self.shape.kind == "vision" and not self.input_size:
            raise Mismatch("input_size is missing")

    def facts(self, seq_len: int | None, input_size: int | None, origin: str) -> ModelFacts:
        size = self.input_size and (input_size or self.input_size)
        if self.shape:
            counted = self.shape.image_facts(size or 0) if self.shape.kind == "vision" else None
            return replace(counted or self.shape.text_facts(seq_len or self.seq_len), origin=origin)
        length = self.seq_len and (seq_len or self.seq_len)
        scale = ((size or 1) / (self.input_size or 1)) ** 2 * (length or 1) / (self.seq_len or 1)
        gflops, activations = (figure and figure * scale for figure in (self.gflops, self.activations_m))
        return ModelFacts(self.params_m or 0, gflops, activations, length, size, self.convolutional, origin)
