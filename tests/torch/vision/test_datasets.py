import gzip
import shutil

import numpy as np
import pytest

from lcnn.torch.vision.datasets import open_dataset, resolve_labeled_images
from lcnn.torch.vision.loading import load_images


def test_load_images_ignores_other_files_and_warns_about_corrupt_images(image_directory):
    across_directory, down_directory = image_directory / "across", image_directory / "down"
    (across_directory / "notes.txt").write_text("not an image")
    (across_directory / "._00.png").write_bytes(b"resource fork")
    shutil.copytree(down_directory, image_directory / ".ipynb_checkpoints")
    (nested_directory := down_directory / "nested").mkdir()
    (nested_directory / "cycle").symlink_to(down_directory)
    shutil.copy(down_directory / "01.JPG", nested_directory / "no-suffix")
    (down_directory / "truncated.png").write_bytes((down_directory / "03.png").read_bytes()[:400])
    (down_directory / "empty.jpg").touch()

    training_set, test_set = open_dataset(image_directory)
    with pytest.warns(UserWarning) as records:
        pixels, readable_indices = load_images(training_set.source, 8)
    assert "empty.jpg" in str(records[0].message) and "truncated.png" in str(records[1].message)
    assert test_set is None and pixels.shape == (61, 8, 8, 3)
    assert training_set.labels[readable_indices].tolist() == ["across"] * 30 + ["down"] * 31


@pytest.mark.parametrize(
    "split_paths",
    [
        ("train", "test"),
        ("Training", "Testing"),
        ("archive/pets/train", "archive/pets/valid"),
        ("training_set/training_set", "test_set/test_set"),
        ("seg_train", "seg_test"),
    ],
)
def test_open_dataset_detects_train_and_test_directories(image_directory, tmp_path, split_paths):
    root = tmp_path / "dataset"
    directories = [shutil.copytree(image_directory, root / path) for path in split_paths]
    for directory, split in zip(directories, open_dataset(root), strict=True):
        assert split.labels.tolist() == ["across"] * 30 + ["down"] * 30
        assert {path.parents[1] for path in split.source} == {directory}


def test_open_dataset_ignores_unlabeled_test_directory(image_directory, tmp_path):
    root = tmp_path / "competition"
    shutil.copytree(image_directory, root / "train")
    shutil.copytree(image_directory / "down", root / "test" / "unknown")
    training_set, test_set = open_dataset(root)
    assert set(training_set.labels) == {"across", "down"} and test_set is None
    with pytest.raises(ValueError, match="no test directory"):
        resolve_labeled_images(root, None, "test")


def test_open_dataset_allows_class_named_train(image_directory):
    (image_directory / "down").rename(image_directory / "train")
    assert set(open_dataset(image_directory)[0].labels) == {"across", "train"}


def test_open_dataset_warns_about_empty_classes_and_unlabeled_images(image_directory):
    shutil.copy(image_directory / "across" / "00.png", image_directory / "unlabeled.png")
    (image_directory / "empty-class").mkdir()
    with pytest.warns(UserWarning) as records:
        open_dataset(image_directory)
    assert "empty-class" in str(records[0].message) and "unlabeled.png" in str(records[1].message)


def test_open_dataset_rejects_flat_or_missing_directory(image_directory):
    with pytest.raises(ValueError, match="no subdirectories with images"):
        open_dataset(image_directory / "across")
    with pytest.raises(FileNotFoundError, match="not a directory"):
        open_dataset(image_directory / "missing")


def test_open_dataset_reads_standard_dataset_from_idx_files(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(3, 28, 28), dtype=np.uint8)
    image_header = np.array([2051, 3, 28, 28], ">u4").tobytes()
    image_content = gzip.compress(image_header + pixels.tobytes())
    label_content = gzip.compress(np.array([2049, 3], ">u4").tobytes() + bytes([9, 0, 1]))
    (directory := tmp_path / "fashion-mnist").mkdir()
    for prefix in ("train", "t10k"):
        (directory / f"{prefix}-images-idx3-ubyte.gz").write_bytes(image_content)
        (directory / f"{prefix}-labels-idx1-ubyte.gz").write_bytes(label_content)
    for arguments in [("Fashion-MNIST", tmp_path), ("fashion-mnist", directory), (directory,)]:
        training_set, test_set = open_dataset(*arguments)
        np.testing.assert_array_equal(training_set.source, pixels)
        assert test_set.labels.tolist() == ["ankle-boot", "t-shirt", "trouser"]
    renamed_directory = shutil.copytree(directory, tmp_path / "renamed")
    assert open_dataset(renamed_directory)[1].labels.tolist() == ["9", "0", "1"]
    (directory / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(image_header))
    with pytest.raises(ValueError, match=r"t10k-images.* is corrupt"):
        open_dataset("fashion-mnist", tmp_path)
