"""A user's folder of images and masks."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from skimage import measure

from ranvier.operators.segmentation.crops import Example
from ranvier.pipeline import InputError
from ranvier.sources.formats.names import is_tiff_name, stem_of
from ranvier.sources.pictures import find_pictures, read_picture

_MASK_ENDING = re.compile(r"_(cp_)?(masks?|labels?)$", re.IGNORECASE)
_MOST_PIXELS = 500_000_000
_LEAST_SIDE = 16


def read_examples(folder: Path) -> dict[str, Example]:
    """By the image's file name. Raises InputError for a file without a partner, or unlike it."""
    examples: dict[str, Example] = {}
    pixels = 0
    for image_path, mask_path in _pairs(folder):
        image, labels = read_picture(image_path), read_labels(mask_path)
        if image.shape[:2] != labels.shape:
            raise InputError(
                f"{mask_path} is {_size(labels)}, but {image_path.name} is {_size(image)}"
            )
        if min(labels.shape) < _LEAST_SIDE:
            raise InputError(
                f"{image_path} is {_size(image)}; a side must be {_LEAST_SIDE} or more"
            )
        pixels += labels.size
        if pixels > _MOST_PIXELS:
            raise InputError(
                f"{folder} holds more than the {_MOST_PIXELS:,} pixels that training keeps in "
                "memory; use part of it"
            )
        examples[image_path.name] = image, labels
    return examples


def read_labels(path: Path) -> NDArray[Any]:
    """Each value or colour but black is an object. With only one, each connected patch is."""
    if path.suffix.lower() in (".jpg", ".jpeg"):
        raise InputError(f"{path} is a JPEG, which blurs labels; save masks as PNG or TIFF")
    mask = read_picture(path)
    if not (np.isfinite(mask) & (mask >= 0) & (mask == np.round(mask))).all():
        raise InputError(f"{path} is no label image: its values must be whole, and 0 or more")
    codes: NDArray[Any] = mask.astype(np.int64)
    if mask.ndim == 3:
        codes = codes @ [1 << 32, 1 << 16, 1]
    names = np.unique(codes)
    if names[0] != 0:
        raise InputError(f"{path} has no background: it must be 0, or black")
    labels = measure.label(codes > 0) if len(names) == 2 else names.searchsorted(codes)
    return np.asarray(labels, np.min_scalar_type(labels.max()))


def _size(array: NDArray[Any]) -> str:
    return f"{array.shape[0]}×{array.shape[1]}"


def _stem(path: Path) -> str:
    return stem_of(path) if is_tiff_name(path.name) else path.stem


def _pairs(folder: Path) -> list[tuple[Path, Path]]:
    if not folder.is_dir():
        raise InputError(f"{folder}: there is no such folder")
    inner = {path.name.lower(): path for path in folder.iterdir() if path.is_dir()}
    if "images" in inner and "masks" in inner:
        image_paths, mask_paths = find_pictures(inner["images"]), find_pictures(inner["masks"])
    else:
        files = find_pictures(folder)
        mask_paths = [path for path in files if _MASK_ENDING.search(_stem(path))]
        image_paths = [path for path in files if not _MASK_ENDING.search(_stem(path))]
    if not image_paths or not mask_paths:
        raise InputError(
            f"{folder} holds no images with masks: give it images/NAME.png and masks/NAME.png, or "
            "NAME.png and NAME_masks.png (or TIFFs)"
        )
    images, masks = _by_name(image_paths), _by_name(mask_paths)
    for paths, others, lack in (images, masks, "mask"), (masks, images, "image"):
        if alone := [path for name, path in paths.items() if name not in others]:
            more = f", nor have {len(alone) - 1} more" if len(alone) > 1 else ""
            raise InputError(f"{alone[0]} has no {lack} of the same name{more}")
    return [(path, masks[name]) for name, path in images.items()]


def _by_name(paths: list[Path]) -> dict[str, Path]:
    named: dict[str, Path] = {}
    for path in paths:
        first = named.setdefault(_MASK_ENDING.sub("", _stem(path)).casefold(), path)
        if first != path:
            raise InputError(f"{first} and {path.name} go by one name; remove or rename one")
    return named
