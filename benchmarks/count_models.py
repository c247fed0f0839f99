"""Count timm models on the meta device, and print their lines for models.toml.

usage: python -m benchmarks.count_models NAME...     (needs timm)
"""

import os
import sys

import torch

from tests.catalog.counting import count


def line(name):
    os.environ["TIMM_FUSED_ATTN"] = "0"  # a fused kernel would hide attention's products
    import timm

    with torch.device("meta"):
        model = timm.create_model(name)
    size = model.default_cfg["input_size"][-1]
    params_m, gflops, activations_m, share = count(model, torch.empty(1, 3, size, size, device="meta"))
    figures = f"params_m = {params_m:.4g}, gflops = {gflops:.4g}, activations_m = {activations_m:.4g}"
    return f"{name} = {{ {figures}, input_size = {size}{', convolutional = true' * (share > 0.5)} }}"


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(line(name), flush=True)
