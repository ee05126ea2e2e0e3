from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import get_scorer

import lcnn
from lcnn.common.exceptions import ModelFileError
from lcnn.data.sampling.splitting import draw_validation_mask
from lcnn.model_file import read_model_file, write_model_file
from lcnn.torch import ImageClassifier, find_images
from lcnn.torch.networks import build_network
from lcnn.torch.vision import fitting, loading
from lcnn.torch.vision.classifier import MIN_CLASS_SIZE_FOR_VALIDATION
from lcnn.torch.vision.image_io import UnreadableImageError, hash_images


def create_lenet_classifier(**options):
    return ImageClassifier("lenet", **{"epochs": 4, "batch_size": 16, **options})


@pytest.fixture(scope="module")
def fitted_model(bar_images):
    """A classifier fitted on the first 80 `bar_images`, with the labels 7 and 17."""
    pixels, labels = bar_images
    return create_lenet_classifier().fit(pixels[:80], 10 * labels[:80] + 7)


@pytest.fixture
def unseen_data(bar_images):
    """The images that `fitted_model` was not fitted on, and their labels."""
    pixels, labels = bar_images
    return pixels[80:], 10 * labels[80:] + 7


def test_fit_generalizes_and_preserves_labels(fitted_model, unseen_data):
    assert fitted_model.classes_.tolist() == [7, 17]
    assert fitted_model.score(*unseen_data) > 0.95
    assert (fitted_model.n_validation_, fitted_model.validation_accuracy_) == (8, 1)


def test_predict_proba_is_independent_of_batch_and_input_type(fitted_model, bar_images, tmp_path):
    pixels, _ = bar_images
    probabilities = fitted_model.predict_proba(pixels)
    assert (probabilities > 0).all() and np.allclose(probabilities.sum(1), 1)
    image = Image.fromarray(pixels[5])
    image.save(path := tmp_path / "image.png")
    for X in (pixels[5:6], [pixels[5]], image, path, [str(path)]):
        np.testing.assert_allclose(fitted_model.predict_proba(X), probabilities[5:6], atol=1e-4)
    assert fitted_model.predict_proba([]).shape == (0, 2)


def test_predict_proba_is_independent_of_dtype_and_channel_order(fitted_model, bar_images):
    pixels = bar_images[0][:5]
    tensor = torch.tensor(pixels).permute(0, 3, 1, 2)
    expected = fitted_model.predict_proba(pixels)
    for X in (
        pixels / 255,
        pixels.astype(np.int64),
        pixels.astype(np.uint16) * 257,
        tensor,
        list((tensor / 255).requires_grad_()),
    ):
        np.testing.assert_array_equal(fitted_model.predict_proba(X), expected)


def test_directory_input_is_equivalent_to_paths_and_labels(image_directory, tmp_path):
    model = create_lenet_classifier(epochs=1).fit(image_directory)
    paths = find_images(image_directory)
    labels = [path.parent.name for path in paths]
    np.testing.assert_array_equal(model.predict_proba(image_directory), model.predict_proba(paths))
    assert model.score(image_directory) == np.mean(model.predict(paths) == labels) > 0
    assert str(lcnn.diagnose(model, image_directory)) == str(lcnn.diagnose(model, paths, labels))
    lcnn.save(model, model_path := tmp_path / "m.lcnn")
    with pytest.raises(ValueError, match="fitted on 60 of these 60"):
        lcnn.certify(lcnn.load(model_path), image_directory)


def test_binary_classifier_supports_roc_auc_scorer(fitted_model, unseen_data):
    assert get_scorer("roc_auc")(fitted_model, *unseen_data) > 0.95


def test_concurrent_fits_match_sequential_fits(bar_images):
    pixels, labels = bar_images

    def fit_and_predict(seed):
        model = create_lenet_classifier(epochs=1, random_state=seed)
        return model.fit(pixels, labels).predict_proba(pixels[:4])

    with ThreadPoolExecutor(2) as executor:
        probabilities = list(executor.map(fit_and_predict, [0, 1]))
    np.testing.assert_allclose(probabilities, [fit_and_predict(0), fit_and_predict(1)], atol=1e-4)


def test_calibration_corrects_underconfidence_from_penalty(bar_images):
    pixels, labels = bar_images
    model = create_lenet_classifier(strength=0.5).fit(pixels[:80], labels[:80])
    uncalibrated = torch.tensor(model.predict_logits(pixels[80:])).softmax(1)
    assert uncalibrated.max(1).values.mean() < 0.8
    assert model.predict_proba(pixels[80:]).max(1).mean() > 0.9


@pytest.mark.parametrize("use_files", [True, False])
def test_fit_above_memory_limit_matches_in_memory_fit(
    image_directory, bar_images, use_files, monkeypatch
):
    fit_arguments = [image_directory] if use_files else bar_images
    in_memory_model = create_lenet_classifier(epochs=1).fit(*fit_arguments)
    monkeypatch.setattr(loading, "MEMORY_LIMIT_BYTES", 0)
    lazy_model = clone(in_memory_model).fit(*fit_arguments)
    X = find_images(image_directory) if use_files else bar_images[0]
    assert not isinstance(loading.resize_images(X, 28, 3), np.ndarray)
    np.testing.assert_array_equal(lazy_model.predict_proba(X), in_memory_model.predict_proba(X))


def test_validation_split_groups_duplicates_and_skips_small_classes(bar_images):
    pixels, labels = bar_images
    hashes = hash_images(np.concatenate([pixels[:40]] * 3 + [pixels[40:42]]))
    targets = np.array([*labels[:40]] * 3 + [2, 2])
    is_validation = draw_validation_mask(
        targets, hashes, 0.25, seed=0, min_class_size=MIN_CLASS_SIZE_FOR_VALIDATION
    )
    assert (is_validation[:120].reshape(3, 40) == is_validation[:40]).all()
    assert np.bincount(targets[is_validation], minlength=3).tolist() == [15, 15, 0]


def test_fit_accepts_two_grayscale_images(bar_images):
    pixels = bar_images[0][:2, ..., 0]
    model = create_lenet_classifier(batch_size=None, epochs=20).fit(pixels, ["a", "b"])
    assert model.validation_accuracy_ is None and model.network_.n_channels == 1
    assert model.predict(pixels).tolist() == ["a", "b"]


@pytest.mark.parametrize("n_images", [2, 20])
def test_fit_raises_and_stays_unfitted_when_last_step_diverges(bar_images, n_images):
    pixels, labels = bar_images
    model = create_lenet_classifier(epochs=1, batch_size=20, learning_rate=1e20)
    with pytest.raises(FloatingPointError, match="diverged"):
        model.fit(pixels[:n_images], labels[:n_images])
    with pytest.raises(NotFittedError):
        model.predict(pixels)


def test_load_restores_saved_model(fitted_model, bar_images, tmp_path):
    pixels, _ = bar_images
    lcnn.save(fitted_model, model_path := tmp_path / "m.lcnn")
    loaded_model = lcnn.load(model_path)
    expected = fitted_model.predict_proba(pixels)
    np.testing.assert_array_equal(loaded_model.predict_proba(pixels), expected)
    assert loaded_model.classes_.tolist() == [7, 17]
    assert loaded_model.get_params() == fitted_model.get_params()


@pytest.mark.parametrize(
    "overrides", [{"network_name_": "hf-hub:someone/model"}, {"classes_": [1, 2, 3]}]
)
def test_load_rejects_inconsistent_header(fitted_model, tmp_path, overrides):
    lcnn.save(fitted_model, model_path := tmp_path / "m.lcnn")
    header, arrays = read_model_file(model_path)
    write_model_file(model_path, header | {"findings": header["findings"] | overrides}, arrays)
    with pytest.raises(ModelFileError):
        lcnn.load(model_path)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("strength", -1),
        ("layers", "unknown"),
        ("epochs", 0),
        ("learning_rate", 0),
        ("augmentation", "flip"),
        ("validation_fraction", 1),
        ("device", "gpu"),
        ("precision", "half"),
    ],
)
def test_fit_rejects_invalid_parameter_before_reading_images(name, value):
    with pytest.raises(ValueError, match=name):
        create_lenet_classifier(**{name: value}).fit("missing-directory")


def test_fit_rejects_invalid_labels(bar_images):
    pixels, labels = bar_images
    with pytest.raises(ValueError, match="two or more classes"):
        create_lenet_classifier().fit(pixels, 0 * labels)
    with pytest.raises(ValueError, match="one label for each"):
        create_lenet_classifier().fit(pixels, labels[1:])
    with pytest.raises(ValueError, match="labels as y"):
        create_lenet_classifier().fit(pixels)


def test_predict_rejects_invalid_images(fitted_model, bar_images, tmp_path):
    pixels, _ = bar_images
    for X in (pixels / 1.0, pixels / 255 - 0.5, pixels * np.nan, pixels.astype(int) * 2):
        with pytest.raises(ValueError, match="must be in the range 0 to"):
            fitted_model.predict(X)
    for image in (pixels[0], pixels[0, ..., 0], torch.tensor(pixels[0]).permute(2, 0, 1)):
        with pytest.raises(ValueError, match="shape of a single image"):
            fitted_model.predict(image)
    with pytest.raises(UnreadableImageError, match=r"missing\.jpg"):
        fitted_model.predict([tmp_path / "missing.jpg"])


def test_predict_raises_before_fit(bar_images):
    with pytest.raises(NotFittedError):
        create_lenet_classifier().predict(bar_images[0])


def test_score_aligns_sample_weight_when_files_are_unreadable(image_directory):
    model = create_lenet_classifier().fit(image_directory)
    (image_directory / "down/03.png").rename(image_directory / "across/mislabeled.png")
    (image_directory / "across/000.png").write_bytes(b"corrupt")
    names = [path.name for path in find_images(image_directory)]
    weights = [{"mislabeled.png": 3, "000.png": 100, "00.png": 1}.get(name, 0) for name in names]
    with pytest.warns(UserWarning, match="000.png"):
        assert model.score(image_directory, sample_weight=weights) == 0.25
    with pytest.raises(ValueError, match=r"each of the 61 image files.*\(60,\)"):
        model.score(image_directory, sample_weight=weights[1:])


def test_automatic_size_respects_timm_min_input_size(bar_images):
    images, *_ = fitting.load_training_images(
        bar_images[0][:2], [0, 1], "timm/halonet26t", None, None
    )
    assert images.shape[1] == 256


def test_fit_names_size_that_network_rejects(bar_images):
    with pytest.raises(ValueError, match=r"size=64\. Its minimum is 256\. Use its native size"):
        ImageClassifier("halonet26t", pretrained=False, size=64).fit(*bar_images)


@pytest.mark.parametrize(
    ("n_images", "n_classes", "layers", "is_pretrained", "expected"),
    [
        (500, 2, "last", True, 0),
        (2000, 10, "last", True, 0.03),
        (2000, 100, "last", True, 0),
        (500, 10, "last", False, 0.03),
        (500, 100, "all", False, 0.005),  # LeNet has 500 hidden units.
    ],
)
def test_default_strength_depends_on_size_and_layers(
    n_images, n_classes, layers, is_pretrained, expected
):
    network = build_network("lenet", n_classes)
    assert fitting.select_strength(network, n_images, n_classes, layers, is_pretrained) == expected


def test_default_finetuning_on_few_images_equals_unpenalized(bar_images, monkeypatch):
    create_model = timm.create_model
    monkeypatch.setattr(
        timm, "create_model", lambda name, pretrained, **options: create_model(name, **options)
    )
    pixels, labels = bar_images[0][:20], bar_images[1][:20]
    default, unpenalized, penalized = (
        ImageClassifier("test_resnet", size=32, epochs=1, **options).fit(pixels, labels)
        for options in ({}, {"strength": 0}, {"strength": 0.03})
    )
    assert (default.strength_, penalized.strength_) == (0, 0.03)
    np.testing.assert_allclose(
        default.predict_proba(pixels), unpenalized.predict_proba(pixels), atol=1e-4
    )
