import numpy as np
import pytest
import torch
from nuclei_kit import discs, field, stained
from torch import nn

from ranvier.operators.segmentation import AttentionUNet, Matches, Segmenter, match_objects
from ranvier.operators.segmentation.instances import follow_directions
from ranvier.operators.segmentation.network import NUCLEI, REACH
from ranvier.operators.segmentation.resizing import spans
from ranvier.operators.segmentation.training_kernels import warp, write_targets
from ranvier.pipeline import InputError

ALL_FIVE = Matches(5, 5, 5)


@pytest.fixture(scope="module")
def segment():
    return Segmenter()


def with_nan(image):
    image = image / 255
    image[0, :5] = np.nan
    return image


def with_hot_pixel(image):
    image = image.astype(np.uint16)
    image[90, 5] = 65535
    return image


@pytest.mark.parametrize(
    "save",
    [
        lambda image: image,
        lambda image: image.astype(np.uint16) * 257,
        lambda image: (image.astype(np.uint16) + 30_000).astype(">u2"),
        lambda image: image.astype(np.int16) - 900,
        lambda image: 255 - image,
        lambda image: np.dstack([0 * image, 0 * image, image]),
        lambda image: np.dstack([240 - image // 2, 230 - image, 250 - image // 3, 0 * image + 255]),
        np.asfortranarray,
        with_nan,
        with_hot_pixel,
    ],
)
def test_touching_nuclei_come_apart_however_the_frame_is_stored(segment, save):
    image, truth = field()
    assert match_objects(truth, segment(save(image))) == ALL_FIVE


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (17, 3), (130, 97)])
def test_an_empty_field_holds_nothing(segment, shape):
    noise = np.random.default_rng(0).poisson(100, shape)
    for pixels in (np.zeros(shape), np.full(shape, 255, np.uint8), np.full(shape, np.nan), noise):
        assert np.array_equal(segment(pixels), np.zeros(shape))


def test_a_lone_nucleus_in_a_wide_field(segment):
    truth = discs((400, 400), [(300, 90)], 6)
    assert match_objects(truth, segment(stained(truth))) == Matches(1, 1, 1)


def test_polarity_can_be_stated():
    image, truth = field()
    assert match_objects(truth, Segmenter(polarity="dark")(255 - image)) == ALL_FIVE
    assert match_objects(truth, Segmenter(polarity="dark")(image)) != ALL_FIVE


def test_diameter_brings_any_size_into_range():
    image, truth = (a.repeat(8, 0).repeat(8, 1) for a in field())
    assert match_objects(truth, Segmenter(diameter=144)(image)) == ALL_FIVE
    truth = discs((30, 40), [(8, 8), (8, 16), (20, 30)], 2.6)
    found = Segmenter(diameter=5, min_area=3)((200 * (truth > 0)).astype(np.uint8))
    assert match_objects(truth, found) == Matches(3, 3, 3)


@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_tiles_leave_no_seam(turn):
    truth = discs((50, 701), [(20 + n % 2 * 8, 12 + 21 * n) for n in range(33)])
    image = turn(stained(truth))
    whole, tiled = (Segmenter(tile=tile, precision="float32") for tile in (1024, 448))
    np.testing.assert_allclose(tiled.fields(image), whole.fields(image), atol=1e-3)
    assert match_objects(turn(truth), tiled(image)) == Matches(33, 33, 33)


def test_the_network_sees_no_further_than_tiles_overlap():
    frame = torch.rand(1, 1, 16, 512, requires_grad=True)
    AttentionUNet.load()(frame)[..., 256:272].sum().backward()
    seen = np.flatnonzero(frame.grad.abs().sum((0, 1, 2)))
    assert 256 - REACH <= seen.min() < 256 - 64 and 272 + 64 < seen.max() < 272 + REACH


@pytest.mark.parametrize("length", [1, 448, 449, 576, 577, 2000])
def test_cores_cover_a_side_once(length):
    places = np.arange(length)
    parts = [places[s.window][s.core_in_window] for s in spans(length, 448, REACH)]
    assert np.array_equal(np.concatenate(parts), places)


def test_folding_changes_nothing():
    network, frame = AttentionUNet.load(), torch.rand(1, 1, 32, 48)
    with torch.no_grad():
        torch.testing.assert_close(network.folded()(frame), network(frame), atol=1e-3, rtol=1e-3)


def test_true_directions_give_back_the_labels():
    truth = discs((60, 70), [(2, 3), (30, 30), (30, 41), (40, 35), (58, 60)])
    targets = np.empty((4, *truth.shape), np.float32)
    write_targets(truth.astype(np.float32), targets)
    to_centre = np.argwhere(truth == 2).mean(0) - np.argwhere(truth == 2)
    expected = to_centre / np.maximum(np.linalg.norm(to_centre, axis=1), 1.5)[:, None]
    np.testing.assert_allclose(targets[1:3, truth == 2].T, expected, atol=1e-5)
    found = follow_directions(targets[:3], 0.5, 0.9)
    assert len(set(zip(truth.ravel(), found.ravel(), strict=True))) == found.max() + 1 == 6
    targets[1:3, truth == 2] *= 0.4  # unsure of this one
    assert np.array_equal(follow_directions(targets[:3], 0.5, 0.5) > 0, (truth > 0) & (truth != 2))


def test_warp_agrees_with_scipy():
    from scipy import ndimage

    image, labels = (a.astype(np.float32) for a in field())
    affine = np.array([[0.8, 0.3, 5.21], [-0.3, 0.9, 10.37]], np.float32)
    warped = np.empty((2, 64, 64), np.float32)
    warp(image, labels, affine.ravel(), *warped)
    for source, result, order in zip((image, labels), warped, (1, 0), strict=True):
        expected = ndimage.affine_transform(source, affine, output_shape=(64, 64), order=order)
        np.testing.assert_allclose(result, expected, atol=0.01)


def test_a_match_needs_more_than_half():
    truth = np.array([[7, 7, 7, 7, 0, 900, 900, 900]])
    assert match_objects(truth, np.array([[1, 1, 2, 2, 0, 3, 3, 0]])) == Matches(1, 2, 3)
    assert match_objects(truth, 0 * truth).f1 == 0
    assert (Matches(1, 2, 3) + Matches(2, 2, 1)).f1 == 0.75


class Redder(nn.Module):
    def forward(self, frames):
        return frames[:, :1] - frames[:, 1:2] - 50


def test_your_own_model_may_take_raw_colours_and_give_only_a_logit():
    image, truth = field()
    colour = np.dstack([image, 0 * image, 255 - image])
    assert match_objects(truth, Segmenter(Redder(), normalise=False)(colour)) == ALL_FIVE
    assert not Segmenter(Redder(), normalise=False)(0 * colour).any()


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Segmenter()(np.zeros((5, 40, 40))), "rows by columns"),
        (lambda: Segmenter()(np.zeros((0, 4))), "rows by columns"),
        (lambda: Segmenter()(np.broadcast_to(0, (9000, 9000))), "cut it up"),
        (lambda: Segmenter(diameter=3)(np.broadcast_to(0, (2000, 2000))), "for this diameter"),
        (lambda: Segmenter(nn.MaxPool2d(2))(np.eye(32)), r"not \[1, 1, 16, 16\]"),
        (lambda: Segmenter(nn.Threshold(9, np.nan))(np.eye(32)), "NaN"),
        (lambda: Segmenter(threshold=1), "threshold"),
        (lambda: Segmenter(tile=256), "tile"),
        (lambda: Segmenter(normalise=False), "your own model"),
        (lambda: AttentionUNet.load(__file__), "not a saved image segmenter"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()


def test_the_shipped_weights_are_small_and_score_on_the_test_images(segment, shared_data):
    assert NUCLEI.stat().st_size < 3e6
    with np.load(shared_data / "nuclei" / "test.npz") as data:
        kinds = data["kinds"]
        pairs = ((data[f"mask_{n:03}"], data[f"image_{n:03}"]) for n in range(len(kinds)))
        matches = np.array([match_objects(mask, segment(image)) for mask, image in pairs])
    assert sum(matches, Matches()).f1 >= 0.70
    assert sum(matches[kinds == "fluorescence"], Matches()).f1 >= 0.75
