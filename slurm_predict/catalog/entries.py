"""What the catalog knows of a GPU, a model and a data set. `None` is unknown."""

from typing import Literal

from slurm_predict.catalog.fact_tables import require_positive
from slurm_predict.records.codec import Mismatch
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


@frozen
class Shape:
    """A transformer, from which its parameters, FLOPs and activations are counted.

    Biases and norms are left out: they are under 0.5% of the parameters. Attention is counted in
    full, causal or not, as the published figures do.
    """

    layers: int
    hidden: int
    heads: int
    ffn: int  # of one expert, where there are several
    kind: Literal["decoder", "encoder", "encoder-decoder", "vision"] = "decoder"
    vocab: int | None = None
    kv_heads: int | None = None
    head_dim: int | None = None
    gated: bool = False  # three matrices in the feed-forward block, not two
    tied: bool = False  # the output layer shares the embedding
    positions: int | None = None  # rows of a learned position embedding
    decoder_layers: int | None = None
    experts: int = 1
    active_experts: int = 1
    patch: int | None = None

    def __post_init__(self) -> None:
        require_positive(self)
        needed = "patch" if self.kind == "vision" else "vocab"
        if getattr(self, needed) is None:
            raise Mismatch(f"{needed} is missing")
        if self.active_experts > self.experts:
            raise Mismatch("more than there are experts", ("active_experts",))

    def text_facts(self, seq_len: int | None) -> ModelFacts:
        """Count a text model, giving `seq_len` tokens to each half of an encoder-decoder."""
        embedding = (self.vocab or 0) * self.hidden
        # An encoder is counted without an output layer, as when it is fine-tuned.
        outputs = 0 if self.kind == "encoder" else self.vocab or 0
        params, macs, activations = self._blocks(seq_len or 0)
        params += embedding + (self.positions or 0) * self.hidden
        if not self.tied:
            params += outputs * self.hidden
        if not seq_len:
            return ModelFacts(params / 1e6)
        macs += seq_len * outputs * self.hidden
        activations += seq_len * outputs
        scores = (self.layers + 2 * self._decoding) * self.heads * seq_len**2
        return ModelFacts(params / 1e6, 2 * macs / 1e9, activations / 1e6, seq_len, scores_m=scores / 1e6)

    def image_facts(self, input_size: int) -> ModelFacts:
        """Count a vision transformer at an image size, with a class token and without the classifier."""
        patch = self.patch or 1
        patches, projection = (input_size // patch) ** 2, 3 * patch**2 * self.hidden
        params, macs, activations = self._blocks(patches + 1)
        params_m = (params + projection + (patches + 1) * self.hidden) / 1e6
        gflops = 2 * (macs + patches * projection) / 1e9
        activations_m = (activations + patches * self.hidden) / 1e6
        return ModelFacts(params_m, gflops, activations_m, input_size=input_size)

    @property
    def _decoding(self) -> int:
        """The number of decoder layers, which attend both to their own tokens and to the encoder's."""
        return (self.decoder_layers or self.layers) if self.kind == "encoder-decoder" else 0

    def _blocks(self, tokens: int) -> tuple[int, int, int]:
        """Count the parameters, multiply-adds and activations of all layers together."""
        attentions, feed_forwards = self.layers + 2 * self._decoding, self.layers + self._decoding
        head_dim = self.head_dim or self.hidden // self.heads
        queries, keys = self.heads * head_dim, (self.kv_heads or self.heads) * head_dim
        attention = 2 * self.hidden * (queries + keys)
        inner = 2 * self.ffn if self.gated else self.ffn
        expert = self.hidden * (inner + self.ffn)
        router = self.experts if self.experts > 1 else 0

        def weights(experts: int) -> int:
            return attentions * attention + feed_forwards * (experts * expert + router * self.hidden)

        macs = weights(self.active_experts) + attentions * 2 * tokens * queries
        activations = attentions * (2 * (queries + keys) + self.heads * tokens + self.hidden)
        activations += feed_forwards * (self.active_experts * (inner + self.hidden) + router)
        return weights(self.experts), tokens * macs, tokens * activations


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
