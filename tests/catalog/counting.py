"""What PyTorch really executes in a forward pass, counted on the meta device."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten


class Counter(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.macs = self.convolution_macs = self.activations = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket is aten.convolution:
            macs = result.numel() * args[1][0].numel()
            self.convolution_macs += macs
        elif func.overloadpacket in (aten.mm, aten.bmm, aten.addmm, aten.baddbmm):
            macs = result.numel() * args[-1].shape[-2]
        else:
            return result
        self.macs += macs
        self.activations += result.numel()
        return result


def count(model, *args, **kwargs):
    """Millions of parameters, GFLOPs, millions of activations, and the convolutions' share of the FLOPs."""
    with torch.no_grad(), Counter() as counter:
        model.eval()(*args, **kwargs)
    params = sum(parameter.numel() for parameter in model.parameters())
    share = counter.convolution_macs / counter.macs
    return params / 1e6, 2 * counter.macs / 1e9, counter.activations / 1e6, share
