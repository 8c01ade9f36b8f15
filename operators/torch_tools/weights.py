"""A network's weights as NumPy arrays, which a payload or a weight file can hold."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from ..weight_files import Arrays


def to_arrays(tensors: Mapping[str, torch.Tensor]) -> Arrays:
    return {key: np.array(tensor.cpu().numpy(), order="C") for key, tensor in tensors.items()}


def read_module(module: nn.Module) -> Arrays:
    return to_arrays(module.state_dict())


def write_module(module: nn.Module, arrays: Arrays) -> None:
    module.load_state_dict({key: torch.tensor(array) for key, array in arrays.items()})
