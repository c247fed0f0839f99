"""ViT-B/16, BERT base and GPT-2 small, which share one shape: 12 layers, 12 heads, width 768."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, scaled_dot_product_attention

WIDTH, HEADS, LAYERS, PATCH = 768, 12, 12, 16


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
