"""Training the network, a batch at a time."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ranvier.pipeline import InputError

from ..devices import Device
from ..torch_tools.devices import Precision, find_device, training_dtype
from ..torch_tools.optimiser import Optimiser
from .crops import Crops, Example, median_diameter
from .network import BEST_DIAMETER, AttentionUNet

BATCH = 8
_MUON_RATE, _ADAM_RATE = 0.02, 0.004
_UNSCALED = 8.0, 48.0
_WARM_UP_STEPS = 20
_DIRECTION_WEIGHT = 2.0


def field_loss(fields: Tensor, targets: Tensor) -> Tensor:
    inside, weight = targets[:, 0], targets[:, 3]
    outline = functional.binary_cross_entropy_with_logits(fields[:, 0], inside, weight)
    direction = (fields[:, 1:] - targets[:, 1:3]).square().sum(1) * (weight * inside)
    return outline + _DIRECTION_WEIGHT * direction.mean()


class SegmenterTrainer:
    """Trains `network` in place on (image, label image) pairs.

    `rate` scales the learning rates; about 0.2 suits a network that is trained already. If the
    objects are not 8 to 48 pixels across, the images are rescaled, and the network notes that.
    """

    def __init__(
        self,
        network: AttentionUNet,
        examples: Sequence[Example],
        *,
        rate: float = 1.0,
        seed: int = 0,
        device: Device = "cpu",
        precision: Precision = "auto",
    ) -> None:
        diameter = median_diameter([labels for _, labels in examples])
        if diameter is None:
            raise InputError("there is nothing to learn from: no mask holds an object")
        if diameter < 3:
            raise InputError(
                f"most objects in the masks are under 3 pixels across ({diameter:.1f}); masks "
                "must hold filled outlines, with one value to an object"
            )
        network.diameter = None if _UNSCALED[0] <= diameter <= _UNSCALED[1] else diameter
        self.steps = 0
        self._device = find_device(device)
        self._is_half = training_dtype(precision, self._device) == torch.bfloat16
        self._network, self._rate = network.to(self._device), rate
        self._crops = Crops(examples, seed, BEST_DIAMETER / (network.diameter or BEST_DIAMETER))
        self._norms = [each for each in network.modules() if isinstance(each, nn.BatchNorm2d)]
        filters = [
            weight
            for name, weight in network.named_parameters()
            if weight.ndim > 1 and not name.startswith("head") and "bias" not in name
        ]
        self._optimiser = Optimiser(network, filters, betas=(0.9, 0.99))

    def step(self, progress: float) -> float:
        """Learn from one batch and return its loss. The rate falls to 0 as `progress` nears 1."""
        frames, targets = (torch.from_numpy(a).to(self._device) for a in self._crops.batch(BATCH))
        self._network.train()
        for norm in self._norms:  # as the weights settle, statistics can span more batches
            norm.momentum = max(0.1 * (1 - progress) ** 2, 0.004)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._is_half):
            fields = self._network(frames.contiguous(memory_format=torch.channels_last))
        loss = field_loss(fields.float(), targets)
        self.steps += 1
        rate = self._rate * max(min(self.steps / _WARM_UP_STEPS, 1, (1 - progress) / 0.8), 0)
        self._optimiser.descend(loss, rate * _ADAM_RATE, rate * _MUON_RATE)
        return loss.item()
