"""A U-Net over a pyramid of points, with self-attention among each point's nearest neighbours.

Where a neighbour lies enters both its score and its value, as in Point Transformer (Zhao et al.,
2021).
"""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .pyramid import FEATURES, RELATIONS, Level

CLASSES = ("ground", "vegetation", "building")
_WIDTHS = (16, 32, 48, 64)
_HEADS = 4


class _Block(nn.Module):
    """Attention over each point's neighbours. Without `attention`, all have the same weight."""

    def __init__(self, width: int, attention: bool) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.value = nn.Linear(width, width)
        self.place = nn.Linear(RELATIONS, width)
        self.query = nn.Linear(width, width) if attention else None
        self.mix = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, x: Tensor, neighbours: Tensor, relations: Tensor) -> Tensor:
        normed, width = self.norm(x), x.shape[1]
        around = self.value(normed).index_select(0, neighbours.flatten())
        # [neighbours, points, width]. Each serves as both key and value.
        around = torch.relu(around.view(*neighbours.shape, width) + self.place(relations))
        if self.query is None:
            gathered = around.mean(0)
        else:
            # A product with this sums or spreads each head's channels far faster than a reshape.
            heads = torch.eye(_HEADS, device=x.device).repeat_interleave(width // _HEADS, 0)
            scores = (around * self.query(normed)) @ heads * (width / _HEADS) ** -0.5
            gathered = (around * (scores.softmax(0) @ heads.T)).sum(0)
        x = x + self.mix(gathered)
        result: Tensor = x + self.feed(x)
        return result


class PointNetwork(nn.Module):
    """The point segmenter's U-Net, which scores each of CLASSES for every point."""

    def __init__(self, attention: bool) -> None:
        super().__init__()
        self.attention = attention
        steps = list(itertools.pairwise(_WIDTHS))
        self.embed = nn.ModuleList(
            nn.Sequential(nn.Linear(FEATURES, width), nn.ReLU(), nn.Linear(width, width))
            for width in _WIDTHS
        )
        self.down = nn.ModuleList(nn.Linear(fine, coarse) for fine, coarse in steps)
        self.up = nn.ModuleList(nn.Linear(coarse, fine) for fine, coarse in steps)
        # The finest level is the dearest, so it attends only on the way up.
        self.encode = nn.ModuleList(_Block(width, attention) for width in _WIDTHS[1:])
        self.decode = nn.ModuleList(_Block(width, attention) for width in _WIDTHS[:-1])
        self.head = nn.Sequential(nn.LayerNorm(_WIDTHS[0]), nn.Linear(_WIDTHS[0], len(CLASSES)))

    def forward(self, levels: Sequence[Level]) -> Tensor:
        """[N, classes]: logits for the points that the pyramid was built from."""
        device = next(self.parameters()).device
        owners = [torch.as_tensor(level.owners, device=device) for level in levels]
        graphs = [
            [
                torch.as_tensor(array, device=device).transpose(0, 1).contiguous()
                for array in (level.neighbours, level.relations)
            ]
            for level in levels
        ]
        skips: list[Tensor] = []
        for n, level in enumerate(levels):
            x = self.embed[n](torch.as_tensor(level.features, device=device))
            if skips:
                sums = x.new_zeros(len(x), skips[-1].shape[1]).index_add(0, owners[n], skips[-1])
                x = x + self.down[n - 1](sums / torch.bincount(owners[n])[:, None])
                x = self.encode[n - 1](x, *graphs[n])
            skips.append(x)
        x = skips.pop()
        for n in reversed(range(len(skips))):
            x = self.decode[n](skips[n] + self.up[n](x).index_select(0, owners[n + 1]), *graphs[n])
        logits: Tensor = self.head(x).index_select(0, owners[0])
        return logits

    @torch.inference_mode()
    def classify(self, levels: Sequence[Level]) -> Tensor:
        return self.forward(levels).argmax(1)
