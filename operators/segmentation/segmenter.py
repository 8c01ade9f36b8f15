"""From a frame of any size to its objects."""

import copy
import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ranvier.pipeline import InputError

from ..array_types import Floats
from ..devices import Device
from ..torch_tools.devices import Precision, find_device, training_dtype
from . import intensity
from .instances import Labels, follow_directions, split_at_necks, without_specks
from .network import BEST_DIAMETER, REACH, STRIDE, AttentionUNet
from .resizing import resize, resize_labels, scaled, spans

MOST_PIXELS = 8192 * 8192
_ANY_STRIDE = 32
"""Suits a user's model that halves the resolution up to five times."""


def check_settings(
    diameter: float | None, threshold: float, min_confidence: float, min_area: int, tile: int
) -> None:
    if diameter is not None and not 3 <= diameter <= 1000:
        raise InputError(f"diameter must be from 3 to 1000 pixels, not {diameter!r}")
    if not 0 < threshold < 1:
        raise InputError(f"threshold is a probability between 0 and 1, not {threshold!r}")
    if not 0 <= min_confidence < 1:
        raise InputError(f"min_confidence must be from 0 to under 1, not {min_confidence!r}")
    if min_area < 1:
        raise InputError(f"min_area must be 1 pixel or more, not {min_area!r}")
    if tile <= 2 * REACH or tile % _ANY_STRIDE:
        raise InputError(
            f"tile must be a multiple of {_ANY_STRIDE} above {2 * REACH}, not {tile!r}"
        )


class Segmenter:
    """Finds objects. Call it with a frame, grey or RGB, for labels: 0, and 1 to K on K objects.

    `model` is the shipped nuclei network unless given. Any Torch module serves that maps
    [1, 1, H, W] to [1, C, H, W]. With C = 1 that is the logit of being in an object, and touching
    objects are cut at their necks. With C = 3, the direction (y, x) of the object's centre
    follows. With `normalise=False` it gets the frame's own values, and [1, 3, H, W] for RGB.

    A pixel is in an object if its probability is above `threshold`. An object is left out if it
    has fewer than `min_area` pixels, or if its directions agree by less than `min_confidence`.
    `diameter`, in pixels, rescales frames whose objects are not between about 8 and 60 across.
    `polarity` says whether objects are bright or dark; "auto" judges each frame by itself.
    A frame with a side over `tile` is taken in parts that overlap by more than the network sees.
    With `precision="auto"`, an AttentionUNet runs in bfloat16 on a CPU that has it.

    >>> y, x = np.mgrid[:64, :64]
    >>> int(Segmenter()(200 * (np.hypot(y - 30, x - 30) < 10)).max())
    1
    """

    def __init__(
        self,
        model: nn.Module | None = None,
        *,
        diameter: float | None = None,
        threshold: float = 0.5,
        min_confidence: float = 0.6,
        min_area: int = 10,
        polarity: intensity.Polarity = "auto",
        normalise: bool = True,
        tile: int = 1024,
        device: Device = "cpu",
        precision: Precision = "auto",
    ) -> None:
        check_settings(diameter, threshold, min_confidence, min_area, tile)
        self.diameter, self.threshold, self.min_area = diameter, threshold, min_area
        self.min_confidence = min_confidence
        self._normalise, self._tile, self._device = normalise, tile, find_device(device)
        if polarity not in (("auto", "bright", "dark") if normalise else ("auto",)):
            raise InputError("polarity is auto, bright or dark, and needs normalise=True")
        self._polarity = polarity
        model = AttentionUNet.load() if model is None else model
        if isinstance(model, AttentionUNet):
            if not normalise:
                raise InputError("normalise=False is for your own model: this one needs it")
            self._usual_diameter = model.diameter or BEST_DIAMETER
            model, self._stride = model.folded(), STRIDE
        elif isinstance(model, nn.Module):
            self._usual_diameter = BEST_DIAMETER
            model, self._stride = copy.deepcopy(model).eval(), _ANY_STRIDE
            precision = "float32" if precision == "auto" else precision
        else:
            raise InputError(f"the model must be a torch.nn.Module, not {model!r:.60}")
        self._dtype = training_dtype(precision, self._device)
        self._model = model.to(self._device, self._dtype)

    def __call__(self, pixels: NDArray[Any]) -> Labels:
        """Raises InputError for what is no frame, or has more pixels than 8192×8192."""
        zoom = self._zoom()
        fields, shape = self.fields(pixels), pixels.shape[:2]
        if zoom < 1:  # outlines are drawn at the finer of the two resolutions
            fields = resize(fields, shape)
        least = math.log(self.threshold / (1 - self.threshold))
        if len(fields) == 1:
            labels = split_at_necks(fields[0] > least)
        else:
            labels = follow_directions(fields, least, self.min_confidence, max(1 / zoom, 1))
        if zoom > 1:
            labels = resize_labels(labels, shape)
        return without_specks(labels, self.min_area)

    def fields(self, pixels: NDArray[Any]) -> Floats:
        """The model's output [C, H, W] for the whole frame, as rescaled by `diameter`."""
        intensity.check_frame(pixels)
        zoom = self._zoom()
        height, width = scaled(pixels.shape, zoom)
        if max(height * width, math.prod(pixels.shape[:2])) > MOST_PIXELS:
            enlarged = f", and {height}×{width} for this diameter" if zoom > 1 else ""
            raise InputError(
                f"a frame may have {MOST_PIXELS:,} pixels; this one is {pixels.shape[0]}×"
                f"{pixels.shape[1]}{enlarged}, so cut it up first"
            )
        if self._normalise:
            planes = intensity.normalise(pixels, self._polarity)[None]
        else:
            planes = np.moveaxis(np.atleast_3d(pixels)[..., :3], 2, 0).astype(np.float32)
        padding = (0, 0), (0, -height % self._stride), (0, -width % self._stride)
        planes = resize(planes, (height, width))
        planes = np.pad(planes, padding) if self._normalise else np.pad(planes, padding, "edge")
        return np.ascontiguousarray(self._in_tiles(planes)[:, :height, :width])

    def _zoom(self) -> float:
        return BEST_DIAMETER / (self.diameter or self._usual_diameter)

    def _in_tiles(self, planes: Floats) -> Floats:
        fields = None
        for rows in spans(planes.shape[1], self._tile, REACH):
            for columns in spans(planes.shape[2], self._tile, REACH):
                part = self._predict(planes[:, rows.window, columns.window])
                if fields is None:
                    fields = np.empty((len(part), *planes.shape[1:]), np.float32)
                core = part[:, rows.core_in_window, columns.core_in_window]
                fields[:, rows.core, columns.core] = core
        assert fields is not None
        return fields

    @torch.inference_mode()
    def _predict(self, planes: Floats) -> Floats:
        batch = torch.from_numpy(planes)[None]
        batch = batch.to(self._device, self._dtype, copy=True, memory_format=torch.channels_last)
        output, (height, width) = self._model(batch), planes.shape[1:]
        given = list(output.shape) if isinstance(output, Tensor) else type(output).__name__
        if given not in ([1, 1, height, width], [1, 3, height, width]):
            raise InputError(
                f"for a frame of {list(batch.shape)}, the model must return a tensor of "
                f"[1, 1 or 3, {height}, {width}], not {given}"
            )
        fields: Floats = output[0].float().cpu().numpy()
        if not np.isfinite(fields).all():
            raise InputError("the model returned NaN or infinite values")
        return fields
