"""Torch's modules and optimisers as arrays, beside the functions that store arrays on disk."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from ..weight_files import FORMAT_VERSION, Arrays, State, nest, opened, part, require_folder, save

__all__ = ["FORMAT_VERSION", "Arrays", "State", "nest", "opened", "part", "require_folder", "save"]


def read_module(module: nn.Module) -> Arrays:
    return _copied(module.state_dict())


def write_module(module: nn.Module, arrays: Arrays) -> None:
    module.load_state_dict({key: torch.tensor(array) for key, array in arrays.items()})


def read_adam(optimiser: torch.optim.Adam, module: nn.Module) -> Arrays:
    named = module.named_parameters()
    return nest(**{name: _copied(optimiser.state.get(weight, {})) for name, weight in named})


def write_adam(optimiser: torch.optim.Adam, module: nn.Module, arrays: Arrays) -> None:
    for name, weight in module.named_parameters():
        if saved := part(arrays, name):
            # The fused step walks raw memory, so each moment must be laid out like its weight.
            moments = {
                key: torch.empty_like(weight).copy_(torch.tensor(saved[key]))
                for key in ("exp_avg", "exp_avg_sq")
            }
            step = torch.tensor(saved["step"], device=weight.device)
            optimiser.state[weight] = {"step": step, **moments}


def _copied(tensors: Mapping[str, torch.Tensor]) -> Arrays:
    return {key: np.array(tensor.cpu().numpy(), order="C") for key, tensor in tensors.items()}
