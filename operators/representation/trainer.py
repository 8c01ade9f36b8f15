"""Training an encoder on pairs of consecutive frames, with no labels."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from .. import weight_files
from ..devices import Device
from ..torch_tools.devices import Precision, find_device, seeded, training_dtype
from ..torch_tools.optimiser import Optimiser
from ..torch_tools.weights import read_module, write_module
from ..weight_files import State, nest, part
from .encoder import Architecture, Encoder
from .objectives import by_position, information_bound, make_term

Objective = Literal["stdim", "pixel-pred", "hybrid", "global-only"]
_TERMS = {
    "stdim": ("global_local", "local_local"),
    "pixel-pred": ("pixels",),
    "hybrid": ("global_local", "local_local", "pixels"),
    "global-only": ("global_global",),
}
BATCH = 32
LEARNING_RATE = 1e-3
_OBSERVED_PER_UPDATE = 4


class Trainer:
    """An encoder, an objective and their optimiser (Anand et al. 2019, arXiv:1906.08226).

    It takes grey frames of this `shape`, at most 256 pixels a side. With `standardise`, the mean
    image is subtracted and the rest divided by its spread; without, pixels are divided by 255, as
    in the paper.
    """

    def __init__(
        self,
        shape: Sequence[int],
        *,
        objective: Objective = "stdim",
        architecture: Architecture = "quick",
        standardise: bool = True,
        device: Device = "cpu",
        precision: Precision = "auto",
        seed: int = 0,
    ) -> None:
        self.objective = objective
        self._device = find_device(device)
        self._dtype = training_dtype(precision, self._device)
        with seeded(seed):
            self.encoder = Encoder(architecture, shape, standardise)
            terms = {name: make_term(name, self.encoder) for name in _TERMS[objective]}
        self.terms = nn.ModuleDict(terms)
        networks = nn.ModuleDict({"encoder": self.encoder, "terms": self.terms})
        networks.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._optimiser = Optimiser(networks, eps=1e-5)

    @property
    def updates(self) -> int:
        return int(self.encoder.updates)

    def losses(self, frames: Tensor, successors: Tensor) -> dict[str, Tensor]:
        """Each term of the objective. A contrastive one is log(batch) at chance."""
        encoder, terms, losses = self.encoder, self.terms, {}
        is_half = self._dtype != torch.float32
        with torch.autocast(self._device.type, torch.bfloat16, enabled=is_half):
            if self.objective == "pixel-pred":
                local = encoder.local_features(frames, self._dtype)
            else:
                both = encoder.local_features(torch.cat([frames, successors]), self._dtype)
                local, next_local = both.chunk(2)
            summary = encoder.summarise(local)
            if "global_local" in terms:
                targets = by_position(next_local)
                losses["global_local"] = terms["global_local"](summary, targets)
                losses["local_local"] = terms["local_local"](by_position(local), targets)
            if "global_global" in terms:
                next_summary = encoder.summarise(next_local)
                losses["global_global"] = terms["global_global"](summary, next_summary)
            if "pixels" in terms:
                variance = encoder.variance * encoder.scale**2
                then = encoder.normalise(successors, self._dtype)
                losses["pixels"] = terms["pixels"](summary, then, variance)
        return losses

    def update(
        self, frames: NDArray[Any], successors: NDArray[Any], learning_rate: float = LEARNING_RATE
    ) -> dict[str, float]:
        """One step of Adam on a batch of pairs. Returns the losses from before it."""
        now, then = (torch.as_tensor(batch, device=self._device) for batch in (frames, successors))
        self.encoder.observe(frames[:_OBSERVED_PER_UPDATE] if self.updates else frames)
        losses = self.losses(now, then)
        # In the hybrid, pixels weigh as much at chance as both contrastive terms together.
        weights = {"pixels": 2 * math.log(len(now))} if self.objective == "hybrid" else {}
        total = torch.stack([weights.get(name, 1) * loss for name, loss in losses.items()]).sum()
        self._optimiser.descend(total, learning_rate)
        self.encoder.updates += 1
        return {name: loss.item() for name, loss in losses.items()}

    @torch.no_grad()
    def information(self, frames: NDArray[Any], successors: NDArray[Any]) -> dict[str, float]:
        """Each contrastive term's lower bound on mutual information. Give it unseen pairs."""
        if self.objective == "pixel-pred":
            return {}
        losses = self.losses(*(torch.tensor(x, device=self._device) for x in (frames, successors)))
        losses.pop("pixels", None)
        return {name: information_bound(loss.item(), len(frames)) for name, loss in losses.items()}

    def state(self) -> State:
        """Everything that training needs to carry on."""
        arrays = nest(encoder=read_module(self.encoder), terms=read_module(self.terms))
        arrays |= self._optimiser.state()
        return {"objective": self.objective, "encoder": self.encoder.settings}, arrays

    @classmethod
    def resume(cls, state: State, *, device: Device = "cpu", precision: Precision = "auto") -> Self:
        settings, arrays = state
        trainer = cls(
            **settings["encoder"],
            objective=settings["objective"],
            device=device,
            precision=precision,
        )
        write_module(trainer.encoder, part(arrays, "encoder"))
        write_module(trainer.terms, part(arrays, "terms"))
        trainer._optimiser.restore(arrays)
        return trainer

    def save(self, path: str | Path) -> None:
        weight_files.save(path, "encoder", self.state())

    @classmethod
    def load(
        cls, path: str | Path, *, device: Device = "cpu", precision: Precision = "auto"
    ) -> Self:
        """Raises InputError for a file that `save` did not write."""
        with weight_files.opened(path, "encoder") as state:
            return cls.resume(state, device=device, precision=precision)
