"""An entry of the model table, and the model's cost at a given input size or sequence length."""

from slurm_predict.catalog.entries import ModelFacts
from slurm_predict.catalog.fact_tables import require_positive
from slurm_predict.catalog.transformer_costs import Shape
from slurm_predict.records.codec import Mismatch
from slurm_predict.records.frozen import frozen, replace


@frozen
class ModelEntry:
    """A model, given either as a transformer's `shape` or as figures for one sample of a stated size."""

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
        """Work out the cost at the given size. A kind of size that the model does not have is ignored."""
        size = (input_size or self.input_size) if self.input_size else None
        if self.shape and self.shape.kind == "vision":
            return replace(self.shape.image_facts(size or 0), origin=origin)
        if self.shape:
            return replace(self.shape.text_facts(seq_len or self.seq_len), origin=origin)
        length = (seq_len or self.seq_len) if self.seq_len else None
        # The cost grows with an image's area and with a sequence's length.
        area_ratio = ((size or 1) / (self.input_size or 1)) ** 2
        scale = area_ratio * (length or 1) / (self.seq_len or 1)
        gflops = self.gflops * scale if self.gflops else None
        activations_m = self.activations_m * scale if self.activations_m else None
        return ModelFacts(self.params_m or 0, gflops, activations_m, length, size, self.convolutional, origin)
