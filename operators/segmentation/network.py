"""The attention U-Net, and its weights on disk."""

import copy
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from .. import weight_files
from ..torch_tools.weights import read_module, write_module

NUCLEI = Path(__file__).with_name("weights") / "nuclei.npz"
STRIDE = 16
"""A frame's sides must be multiples of this."""
REACH = 160
"""No output depends on a pixel that is further away than this along either axis."""
BEST_DIAMETER = 24.0
"""In pixels. Frames whose objects are far from it are rescaled."""
_KIND = "image segmenter"
_WIDTHS = 16, 32, 48, 64
_HEADS = 4
_NEIGHBOURS = 3


class _Conv(nn.Module):
    """A convolution, batch norm and ReLU."""

    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False)
        self.norm: nn.Module = nn.BatchNorm2d(outputs)

    def forward(self, maps: Tensor) -> Tensor:
        return functional.relu_(self.norm(self.conv(maps)))

    def fold(self) -> None:
        if isinstance(self.norm, nn.BatchNorm2d):
            self.conv, self.norm = fuse_conv_bn_eval(self.conv, self.norm), nn.Identity()


class _Residual(_Conv):
    """A `_Conv` whose input is added to its output."""

    def __init__(self, width: int) -> None:
        super().__init__(width, width)

    def forward(self, maps: Tensor) -> Tensor:
        return maps + super().forward(maps)


class _RowAttention(nn.Module):
    """Each place attends to its neighbours in the row, then rows and columns change roles.

    Attention over a whole tile would make a pixel's result depend on where the tile was cut.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.project = nn.Linear(width, 3 * width)
        self.mix = nn.Linear(width, width)
        self.offset_bias = nn.Parameter(torch.randn(_HEADS, 2 * _NEIGHBOURS + 1))

    def forward(self, places: Tensor) -> Tensor:
        parts = self.project(self.norm(places)).unflatten(-1, (3, _HEADS, -1))
        query, key, value = parts.permute(3, 0, 1, 4, 2, 5)
        column = torch.arange(places.shape[2], device=places.device)
        offset = column[None] - column[:, None]
        bias = self.offset_bias[:, offset.clamp(-_NEIGHBOURS, _NEIGHBOURS) + _NEIGHBOURS]
        bias = bias.masked_fill(offset.abs() > _NEIGHBOURS, -torch.inf)
        shares = (query @ key.mT * query.shape[-1] ** -0.5 + bias).softmax(-1)
        mixed: Tensor = self.mix((shares @ value).transpose(2, 3).flatten(3))
        return (places + mixed).transpose(1, 2)


class _SelfAttention(nn.Module):
    """Local attention along the rows, and then along the columns."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.axes = nn.Sequential(_RowAttention(width), _RowAttention(width))

    def forward(self, maps: Tensor) -> Tensor:
        places: Tensor = self.axes(maps.permute(0, 2, 3, 1))
        return places.contiguous().permute(0, 3, 1, 2)


class _Rise(nn.Module):
    """Doubles the resolution and adds the skip connection, through an attention gate."""

    def __init__(self, coarse: int, fine: int, attention: bool, depth: int) -> None:
        super().__init__()
        self.narrow = nn.Conv2d(coarse, fine, 1)
        self.gate = nn.Conv2d(fine, fine, 1) if attention else None
        self.refine = nn.Sequential(_Conv(fine, fine), *(_Residual(fine) for _ in range(depth)))

    def forward(self, coarse: Tensor, skip: Tensor) -> Tensor:
        context = functional.interpolate(self.narrow(coarse), scale_factor=2.0)
        if self.gate is not None:
            skip = skip * self.gate(functional.relu_(skip + context)).sigmoid_()
        refined: Tensor = self.refine(context.add_(skip))
        return refined


class AttentionUNet(nn.Module):
    """From frames [N, 1, H, W] to [N, 3, H, W]: the logit of being in an object, and the
    direction (y, x) of that object's centre.

    Skip connections pass attention gates (after Oktay et al. 2018), and the coarsest level has
    local self-attention. `attention=False` leaves out both.
    """

    def __init__(self, attention: bool = True) -> None:
        super().__init__()
        self.attention = attention
        self.diameter: float | None = None
        """Of the objects that it was trained on, if their images had to be rescaled."""
        a, b, c, d = _WIDTHS
        middle = [_SelfAttention(d)] if attention else []
        self.falls = nn.ModuleList(
            [
                # The first layer takes 2×2 blocks as channels: full resolution costs too much.
                nn.Sequential(nn.PixelUnshuffle(2), _Conv(4, a)),
                nn.Sequential(_Conv(a, b, stride=2), _Residual(b)),
                nn.Sequential(_Conv(b, c, stride=2), _Residual(c)),
                nn.Sequential(_Conv(c, d, stride=2), _Residual(d), *middle),
            ]
        )
        self.rises = nn.ModuleList(
            [_Rise(d, c, attention, 1), _Rise(c, b, attention, 1), _Rise(b, a, attention, 0)]
        )
        self.head = nn.Conv2d(a, 3 * 4, 1)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, frames: Tensor) -> Tensor:
        maps, skips = frames, []
        for fall in self.falls:
            maps = fall(maps)
            skips.append(maps)
        for rise, skip in zip(self.rises, skips[-2::-1], strict=True):
            maps = rise(maps, skip)
        return functional.pixel_shuffle(self.head(maps).contiguous(), 2)

    def folded(self) -> Self:
        """A faster copy that cannot be trained or saved: its batch norms are in the filters."""
        network = copy.deepcopy(self).eval()
        for module in list(network.modules()):
            if isinstance(module, _Conv):
                module.fold()
        return network

    def save(self, path: str | Path) -> None:
        settings = {"attention": self.attention, "diameter": self.diameter}
        weight_files.save(path, _KIND, (settings, read_module(self)))

    @classmethod
    def load(cls, path: str | Path = NUCLEI) -> Self:
        """The shipped weights unless a file is named. Raises InputError if it holds none."""
        with (
            weight_files.opened(path, _KIND) as (settings, arrays),
            torch.random.fork_rng(devices=[]),
        ):
            network = cls(bool(settings["attention"]))
            network.diameter = float(settings.get("diameter") or 0) or None
            write_module(network, arrays)
        return network.eval()
