"""The losses on a pair of consecutive frames, each with the layers that only it needs."""

import math

import torch
from torch import Tensor, nn

from .encoder import FEATURES, Encoder, initialise
from .infonce import info_nce


def by_position(local: Tensor) -> Tensor:
    """From batch, channels, rows, columns to positions, batch, channels."""
    return local.permute(2, 3, 0, 1).flatten(0, 1).contiguous()


def _score_map(inputs: int, outputs: int) -> nn.Linear:
    """Starts small, and so near chance. Confident wrong scores would silence units for good."""
    layer = nn.Linear(inputs, outputs)
    with torch.no_grad():
        layer.weight *= 0.1
        layer.bias.zero_()
    return layer


class GlobalLocal(nn.Module):
    """A frame's global feature must pick out the next frame's local one, at each position."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.map = _score_map(FEATURES, encoder.layers[-2].channels)

    def forward(self, summary: Tensor, next_local: Tensor) -> Tensor:
        return info_nce(self.map(summary), next_local)


class LocalLocal(nn.Module):
    """Each local feature must pick out the next frame's at the same position."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.map = _score_map(encoder.layers[-2].channels, encoder.layers[-2].channels)

    def forward(self, local: Tensor, next_local: Tensor) -> Tensor:
        return info_nce(self.map(local), next_local)


class GlobalGlobal(nn.Module):
    """The paper's Global-T-DIM ablation: one global feature must pick out the next."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.map = _score_map(FEATURES, FEATURES)

    def forward(self, summary: Tensor, next_summary: Tensor) -> Tensor:
        return info_nce(self.map(summary), next_summary)


class PixelPrediction(nn.Module):
    """PIXEL-PRED: a mirror image of the encoder draws the next frame from the global feature.

    The squared error is relative to the pixels' variance, so drawing the mean image scores 1.
    """

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        channels = [1, *(layer.channels for layer in encoder.layers)]
        self._top = (*encoder.grids[-1], channels[-1])
        self.step = nn.Sequential(
            nn.Linear(FEATURES, FEATURES), nn.Linear(FEATURES, math.prod(self._top))
        )
        self.decoder = nn.Sequential()
        for at, (inputs, kernel, stride) in reversed(list(enumerate(encoder.layers))):
            rows, columns = ((side - kernel) % stride for side in encoder.grids[at])
            self.decoder.append(nn.ReLU(inplace=True))
            self.decoder.append(
                _Tiles(inputs, channels[at], kernel)
                if kernel == stride and rows == columns == 0
                else nn.ConvTranspose2d(inputs, channels[at], kernel, stride, 0, (rows, columns))
            )
        if not encoder.standardise:
            self.decoder.append(nn.Sigmoid())
        initialise(self.decoder)

    def draw(self, summary: Tensor) -> Tensor:
        """The predicted frames, as `Encoder.normalise` would give them."""
        top = self.step(summary).unflatten(1, self._top).permute(0, 3, 1, 2)
        drawn: Tensor = self.decoder(top).squeeze(1)
        return drawn

    def forward(self, summary: Tensor, next_input: Tensor, variance: Tensor) -> Tensor:
        drawn = self.draw(summary)
        with torch.autocast(drawn.device.type, enabled=False):  # it would copy both to float32
            error = nn.functional.mse_loss(drawn, next_input)
        return error.float() / torch.where(variance > 0, variance, 1.0)


class _Tiles(nn.Module):
    """A transposed convolution whose patches do not overlap, as one product."""

    def __init__(self, inputs: int, outputs: int, side: int) -> None:
        super().__init__()
        self.paint = nn.Linear(inputs, side * side * outputs)
        self._side = side

    def forward(self, grid: Tensor) -> Tensor:
        tiles = self.paint(grid.permute(0, 2, 3, 1)).unflatten(3, (self._side, self._side, -1))
        image: Tensor = tiles.transpose(2, 3).flatten(3, 4).flatten(1, 2)
        return image.permute(0, 3, 1, 2)
