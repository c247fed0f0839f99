"""ResNet (He et al., 2015), with the stride on the 3x3 convolution as is now usual."""

from __future__ import annotations

from torch import Tensor, nn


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
