"""The networks that the workloads train. Each is built from the input's size and the number of classes."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, scaled_dot_product_attention

WIDTH, HEADS, LAYERS, PATCH = 768, 12, 12, 16  # ViT-B/16, BERT base and GPT-2 small share one shape
LSTM_UNITS = 650


def _convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)]


class _Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.outputs = 4 * width if bottleneck else width
        if bottleneck:
            shapes = [(inputs, width, 1, 1), (width, width, 3, stride), (width, self.outputs, 1, 1)]
        else:
            shapes = [(inputs, width, 3, stride), (width, width, 3, 1)]
        layers = [layer for shape in shapes for layer in (*_convolution(*shape), nn.ReLU(inplace=True))]
        self.body = nn.Sequential(*layers[:-1])
        reshapes = stride != 1 or inputs != self.outputs
        self.shortcut = nn.Sequential(*(_convolution(inputs, self.outputs, 1, stride) if reshapes else ()))

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.body(x)
        return y.add_(self.shortcut(x)).relu_()


def _resnet(depths: tuple[int, ...], classes: int, bottleneck: bool) -> nn.Module:
    """ResNet (He et al., 2015), with the stride on the 3x3 convolution as is now usual."""
    layers = [*_convolution(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    channels = 64
    for stage, depth in enumerate(depths):
        for index in range(depth):
            # Each stage after the first doubles the width, and halves the image in its first block.
            stride = 2 if stage > 0 and index == 0 else 1
            block = _Block(channels, 64 * 2**stage, stride, bottleneck)
            layers.append(block)
            channels = block.outputs
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))


def resnet18(size: int, classes: int) -> nn.Module:
    return _resnet((2, 2, 2, 2), classes, bottleneck=False)


def resnet50(size: int, classes: int) -> nn.Module:
    return _resnet((3, 4, 6, 3), classes, bottleneck=True)


class _Layer(nn.Module):
    def __init__(self, *, dropout: float, norm_first: bool, causal: bool, gelu: str) -> None:
        super().__init__()
        self.norm_first, self.causal = norm_first, causal
        self.qkv, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(gelu), nn.Linear(4 * WIDTH, WIDTH))
        self.norms = nn.ModuleList([nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)])
        self.dropout = nn.Dropout(dropout)

    def attend(self, x: Tensor) -> Tensor:
        query, key, value = self.qkv(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4).unbind()
        dropout = self.dropout.p if self.training else 0.0
        y = scaled_dot_product_attention(query, key, value, dropout_p=dropout, is_causal=self.causal)
        mixed: Tensor = self.mix(y.transpose(1, 2).flatten(2))
        return mixed

    def forward(self, x: Tensor) -> Tensor:
        for part, norm in ((self.attend, self.norms[0]), (self.feed, self.norms[1])):
            x = x + self.dropout(part(norm(x))) if self.norm_first else norm(x + self.dropout(part(x)))
        return x


def _layers(*, dropout: float, norm_first: bool, causal: bool = False, gelu: str = "none") -> nn.Module:
    layers = [_Layer(dropout=dropout, norm_first=norm_first, causal=causal, gelu=gelu) for _ in range(LAYERS)]
    return nn.Sequential(*layers)


def _embedding(rows: int) -> nn.Parameter:
    """Make an embedding with small values, since PyTorch's default overflows in half precision."""
    return nn.Parameter(torch.empty(rows, WIDTH).normal_(std=0.02))


def _tied_head(vocabulary: int, bias: bool) -> nn.Linear:
    """Make an output layer whose weight also serves as the table of token embeddings."""
    head = nn.Linear(WIDTH, vocabulary, bias=bias)
    head.weight = _embedding(vocabulary)
    return head


class VisionTransformer(nn.Module):
    def __init__(self, size: int, classes: int) -> None:
        super().__init__()
        if size % PATCH:
            raise ValueError(f"the input size must be a multiple of {PATCH}")
        self.patches = nn.Conv2d(3, WIDTH, PATCH, PATCH)
        self.class_token, self.positions = _embedding(1), _embedding((size // PATCH) ** 2 + 1)
        self.layers = _layers(dropout=0.0, norm_first=True)
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, classes)

    def forward(self, images: Tensor) -> Tensor:
        patches = self.patches(images).flatten(2).transpose(1, 2)
        x = torch.cat([self.class_token.expand(len(images), 1, WIDTH), patches], dim=1) + self.positions
        logits: Tensor = self.head(self.norm(self.layers(x))[:, 0])
        return logits


class Bert(nn.Module):
    """BERT base, with the head for masked language modelling."""

    def __init__(self, size: int, classes: int) -> None:
        super().__init__()
        self.positions, self.segments = _embedding(max(size, 512)), _embedding(2)
        self.entry = nn.Sequential(nn.LayerNorm(WIDTH), nn.Dropout(0.1))
        self.layers = _layers(dropout=0.1, norm_first=False)
        self.transform = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.LayerNorm(WIDTH))
        self.head = _tied_head(classes, bias=True)

    def forward(self, tokens: Tensor) -> Tensor:
        x = embedding(tokens, self.head.weight) + self.positions[: tokens.shape[1]]
        logits: Tensor = self.head(self.transform(self.layers(self.entry(x + self.segments[0]))))
        return logits


class Gpt2(nn.Module):
    def __init__(self, size: int, classes: int) -> None:
        super().__init__()
        self.positions, self.dropout = _embedding(max(size, 1024)), nn.Dropout(0.1)
        self.layers = _layers(dropout=0.1, norm_first=True, causal=True, gelu="tanh")
        self.norm, self.head = nn.LayerNorm(WIDTH), _tied_head(classes, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        x = embedding(tokens, self.head.weight) + self.positions[: tokens.shape[1]]
        logits: Tensor = self.head(self.norm(self.layers(self.dropout(x))))
        return logits


class LanguageModel(nn.Module):
    """The medium word-level language model of Zaremba et al. (2014)."""

    def __init__(self, size: int, classes: int) -> None:
        super().__init__()
        self.embedding, self.dropout = nn.Embedding(classes, LSTM_UNITS), nn.Dropout(0.5)
        self.lstm = nn.LSTM(LSTM_UNITS, LSTM_UNITS, num_layers=2, dropout=0.5, batch_first=True)
        self.head = nn.Linear(LSTM_UNITS, classes)

    def forward(self, tokens: Tensor) -> Tensor:
        states, _ = self.lstm(self.dropout(self.embedding(tokens)))
        logits: Tensor = self.head(self.dropout(states))
        return logits
