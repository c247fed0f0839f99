"""The parameters, FLOPs and activations of a step, counted by looking on at a few.

A dispatch mode would see every operation, but under one PyTorch takes other formulas for some, and results
change. So what is trained is read from autograd's graph, and a forward hook sees the other layers.
"""

from __future__ import annotations

import sys
import weakref
from collections import Counter
from collections.abc import Callable
from math import prod
from typing import Any

from .unnoticed import is_the_programs

COUNTED_STEPS, _MOST_CALLS = 3, 100_000
_PRODUCTS = ("MmBackward0", "AddmmBackward0", "BmmBackward0", "BaddbmmBackward0")
_CONVOLUTION = "ConvolutionBackward0"
_OPAQUE = ("CompiledFunctionBackward", "GraphedBackward", "DifferentiableGraphBackward")
_PRECISIONS = {"torch.float64": "fp64", "torch.float16": "fp16", "torch.bfloat16": "bf16"}


class Census:
    def __init__(self) -> None:
        self.is_counting = False
        self.facts: dict[str, Any] = {}  # fields of `records.fingerprint.Fingerprint`
        self._torch: Any = sys.modules["torch"]
        self._modules: weakref.WeakSet[Any] = weakref.WeakSet()  # that have run
        self._flops: Counter[str] = Counter()  # by precision
        self._activations = self._calls = 0
        self._steps: list[dict[str, Any]] = []
        self._undo: list[Callable[[], None]] = []

    def attempt(self, action: Callable[..., None], *args: Any) -> None:
        """Whatever fails ends the counting, and nothing else."""
        try:
            action(*args)
        except Exception as error:
            self.stop()
            if is_the_programs(error):
                raise

    def begin(self) -> None:
        """`torch.compile` would notice the forward hook, so the two are never in use together."""
        if dynamo := sys.modules.get("torch._dynamo"):
            if any(dynamo.eval_frame.cached_backends.values()):
                return
            original = dynamo.optimize

            def optimize(*args: Any, **keywords: Any) -> Any:
                self.stop()
                return original(*args, **keywords)

            vars(dynamo).update(optimize=optimize)
            self._undo.append(lambda: vars(dynamo).update(optimize=original))
        register = self._torch.nn.modules.module.register_module_forward_hook
        handle = register(lambda module, _, output: self.attempt(self._layer, module, output))
        self._undo.append(handle.remove)
        self.is_counting = True

    def stop(self) -> None:
        self.is_counting = False
        while self._undo:
            self._undo.pop()()

    def _add(self, multiply_adds: int, activations: int, dtype: Any) -> None:
        """What a backward pass computes again, to save memory, has no new activations."""
        self._flops[_PRECISIONS.get(str(dtype), "fp32")] += 2 * multiply_adds
        if self._torch._C._current_graph_task_id() == -1:
            self._activations += activations

    def _layer(self, module: Any, output: Any) -> None:
        """Counts what the graph will not show: a layer that is frozen, has no gradient or is run again."""
        torch, nn = self._torch, self._torch.nn
        self._modules.add(module)
        self._calls += 1
        if self._calls > _MOST_CALLS or torch.jit.is_tracing():
            raise RuntimeError("counting would be noticed")
        is_convolution = isinstance(module, nn.modules.conv._ConvNd)
        is_dense = isinstance(module, (nn.Linear, nn.RNNBase, nn.MultiheadAttention))
        if not (is_convolution or is_dense or type(module).__name__ == "Conv1D"):  # GPT-2's dense layer
            return
        while isinstance(output, tuple):
            output = output[0]
        if type(output) is not torch.Tensor:
            raise TypeError("a subclass of tensors would run its own code")
        weights, passes = [each for each in module.parameters() if each.ndim > 1], 1
        if output.requires_grad and torch._C._current_graph_task_id() == -1:
            weights, passes = [each for each in weights if not each.requires_grad], 2
        if weights:
            places = output.numel() // output.shape[1 if is_convolution else -1]
            places //= prod(module.stride) if is_convolution and module.transposed else 1
            self._add(passes * places * sum(map(torch.numel, weights)), output.numel(), output.dtype)

    def graph(self, losses: Any, is_inner: bool) -> None:
        """A backward pass costs twice the forward one. Of an inner one, `_layer` has seen the forward."""
        ahead = [loss.grad_fn for loss in (losses if type(losses) in (list, tuple) else [losses])]
        seen, passes = {None}, 2 if is_inner else 3
        while ahead:
            node = ahead.pop()
            if node not in seen:
                seen.add(node)
                ahead += [each for each, _ in node.next_functions]
                if cost := _forward_cost(node):
                    self._add(passes * cost[0], cost[1], node._input_metadata[0].dtype)

    def step(self) -> None:
        """The median step is taken, since a validation may fall into one."""
        parameters = {each for module in self._modules for each in module.parameters()}
        if any(type(each) is not self._torch.nn.Parameter or hasattr(each, "ds_id") for each in parameters):
            raise TypeError("the shapes of sharded or packed parameters mislead")
        precision = max(self._flops, key=self._flops.__getitem__, default=None)
        if precision == "fp32" and any(each.is_cuda for each in parameters) and _allows_tf32(self._torch):
            precision = "tf32"
        trained = sum(each.numel() for each in parameters if each.requires_grad)
        facts = {
            "params_m": sum(each.numel() for each in parameters) / 1e6 or None,
            "trainable_params_m": trained / 1e6 or None,
            "gflops_per_step": sum(self._flops.values()) / 1e9 or None,
            "activations_m_per_step": self._activations / 1e6 or None,
            "precision": precision,
        }
        self._steps = sorted([*self._steps, facts], key=lambda each: each["gflops_per_step"] or 0)
        self.facts = self._steps[(len(self._steps) - 1) // 2]
        self._flops, self._activations = Counter(), 0
        if len(self._steps) == COUNTED_STEPS:
            self.stop()


def _allows_tf32(torch: Any) -> Any:
    """Since PyTorch 2.9, reading the older setting fails if the program has used the newer one."""
    matmul = torch.backends.cuda.matmul
    return matmul.fp32_precision == "tf32" if hasattr(matmul, "fp32_precision") else matmul.allow_tf32


def _forward_cost(node: Any) -> tuple[int, int] | None:
    """A node's multiply-adds and activations. Reading a saved tensor could make PyTorch compute it again."""
    name = node.name()
    if name.endswith(_OPAQUE):
        raise TypeError("a compiled part hides its work")
    if not (name in (*_PRODUCTS, _CONVOLUTION) or name.startswith("ScaledDotProduct") or "Rnn" in name):
        return None
    output = node._input_metadata[0].shape
    # An operand that needs no gradient has no shape here.
    shapes: list[Any] = [each and each._input_metadata[index].shape for each, index in node.next_functions]
    size, rows = prod(output), prod(output[:-1])
    if name in _PRODUCTS:
        return (size * shapes[-1][-2], size) if shapes[-1] else None
    if name == _CONVOLUTION:
        places = size // output[1] // (prod(node._saved_stride) if node._saved_transposed else 1)
        return (places * prod(shapes[1]), size) if shapes[1] else None
    if "Rnn" in name:  # cuDNN's states have three dimensions, but oneDNN's would pass for weights
        weights = [each for each in shapes[1 : 3 if "Mkldnn" in name else None] if each and len(each) == 2]
        return rows * sum(map(prod, weights)), rows * sum(each[0] for each in weights)
    keys = (shapes[1] or shapes[2] or output)[-2]
    return 2 * size * keys, size + rows * keys
