"""InfoNCE (van den Oord et al. 2018), for many positions in one product."""

import math

import torch
from torch import Tensor


def info_nce(predictions: Tensor, targets: Tensor) -> Tensor:
    """The mean loss, in nats, of picking each prediction's target out of the batch.

    Both are batch by channels, or positions by batch by channels; the negatives are the other
    targets at the same position. Predictions without positions serve every position.
    """
    # What all targets share cannot change the loss, but in bfloat16 its rounding errors add up to
    # a false gradient, and training diverges after a thousand updates or so.
    targets = targets - targets.mean(-2, keepdim=True)
    # Targets run down and predictions across, so one product scores a shared prediction.
    scores = (targets @ predictions.mT).float()
    return -torch.log_softmax(scores, -2).diagonal(dim1=-2, dim2=-1).mean()


def information_bound(loss: float, batch: int) -> float:
    """The lower bound on mutual information, in nats, that a loss gives. At most log(batch)."""
    return math.log(batch) - loss
