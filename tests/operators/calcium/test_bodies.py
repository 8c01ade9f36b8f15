"""Finding cell bodies in a resting image."""

import numpy as np
import pytest
from anatomy_kit import scene
from scipy import ndimage
from scipy.spatial.distance import cdist

from ranvier.operators.calcium.anatomy.bodies import find_bodies

NOISE = 0.04


@pytest.mark.parametrize("diameter", [6, 12, 22])
def test_bright_bodies_are_found_among_vessels_dendrites_and_puncta(diameter):
    tissue = scene(diameter, diameter, size=12 * diameter, density=0.2)
    bodies = find_bodies(tissue.image(NOISE), diameter, NOISE)
    distances = cdist([body[:2] for body in bodies], tissue.centres) / diameter
    nearest = distances.argmin(1)
    assert distances.min(1).max() < 0.3
    assert len(set(nearest)) == len(bodies)
    assert (distances.min(0)[tissue.brightness > 0.8] < 0.3).mean() >= 0.5
    sizes = [body.diameter for body in bodies] / tissue.diameters[nearest]
    assert np.median(sizes) == pytest.approx(1, abs=0.1)


def test_seeds_resemble_the_cells_and_lie_within_the_frame():
    tissue = scene(1, density=0.3)
    image, likeness = tissue.image(NOISE), []
    for body in find_bodies(image, 12, NOISE):
        (top, left, box), footprint = body.seed(image.shape), np.zeros(image.shape)
        footprint[top : top + box.shape[0], left : left + box.shape[1]] = box
        cell = tissue.cells[[cdist([body[:2]], tissue.centres).argmin()]].toarray().ravel()
        likeness.append(cell @ footprint.ravel() / np.linalg.norm(cell) / np.linalg.norm(box))
    assert len(likeness) > 10
    assert np.median(likeness) > 0.9


@pytest.mark.parametrize("seed", range(4))
def test_tissue_without_cells_has_no_bodies(seed):
    image = scene(seed, density=0).image(NOISE)
    assert find_bodies(image, 12, NOISE) == []
    assert find_bodies(np.pad(image, 9), 12, NOISE) == []


def test_gain_offset_and_a_border_of_zeros_change_nothing():
    image = scene(2).image(NOISE)
    plain = find_bodies(image, 12, NOISE)
    framed = find_bodies(np.pad(500 + 64 * image, [(7, 0), (20, 3)]), 12, 64 * NOISE)
    assert len(plain) > 5
    places = [(body.y - 7, body.x - 20) for body in framed]
    np.testing.assert_allclose(places, [body[:2] for body in plain], atol=0.01)


def test_cells_out_of_focus_are_not_plain():
    image = ndimage.gaussian_filter(scene(3).resting, 3.5) + 10
    assert find_bodies(image, 12, 1e-3) == []


@pytest.mark.parametrize("image", [np.zeros((64, 64)), np.full((64, 64), 9.0), np.eye(16)])
def test_blank_and_tiny_images_have_no_bodies(image):
    assert find_bodies(image, 12, 0.0) == []
