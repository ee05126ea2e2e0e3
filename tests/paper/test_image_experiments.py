import gzip
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from lcnn.paper import sseq
from lcnn.paper.experiments import gradients
from lcnn.paper.experiments.gradients import compute_gradient_magnitudes
from lcnn.paper.image_datasets import ImageSubset
from lcnn.paper.image_training import compute_accuracies
from lcnn.paper.published import TABLES_8_AND_9

pytest.importorskip("torch")

import torch
from torch import nn

from lcnn.torch import training
from lcnn.torch.vision.datasets import open_dataset


def parse_series(cell):
    return np.array(cell.strip("[]").split(), float)


def test_mnist_runs_all_methods_and_selects_on_validation(run_reproduce, monkeypatch):
    configurations, original_train = [], training.train

    def record_and_train(network, pixels, labels, recipe, **options):
        layer_types = [type(layer) for layer in network.modules()]
        penalized_layers = recipe.strength and recipe.layers
        configurations.append(
            (layer_types.count(nn.Dropout), nn.BatchNorm1d in layer_types, penalized_layers)
        )
        return original_train(network, pixels, labels, recipe, **options)

    monkeypatch.setattr(training, "train", record_and_train)
    result = run_reproduce("mnist", steps=12)
    rows, table = result.rows, result.read_table("table8")
    assert [row["method"] for row in table] == list(TABLES_8_AND_9)
    configuration_by_method = dict(zip(rows["method"], configurations, strict=True))
    assert len(set(configuration_by_method.values())) == 11
    assert configuration_by_method["S+W+D-A"] == (2, False, 0)
    assert configuration_by_method["S+W+BN+LC-A+D"] == (1, True, "all")
    assert configuration_by_method["S+W+D+LC-L"] == (1, False, "last")
    search_rows = rows[rows["method"] == "S+W+LC-L"]
    best_row = search_rows.loc[search_rows["validation_accuracy"].idxmax()]
    assert len(search_rows) == 2
    assert rows.loc[rows["method"] == "S+W+D+LC-L", "strength"].item() == best_row["strength"]
    assert table[5]["test"] == f"{100 * best_row['accuracy']:.2f} (98.2)"
    assert rows["accuracy"].max() > 0.5
    assert [row["λ"] for row in result.read_table("search")] == ["0.003", "0.03"]
    assert "Searching, run 2 of 2: S+W+LC-L decay=0.0005 strength=0.03" in result.stderr
    assert len(result.read_table("silhouette")) == 2
    (result.directory / "tsne.png").unlink()
    assert run_reproduce("mnist", "--redraw", data=None).stdout == result.stdout
    assert (result.directory / "tsne.png").exists()


def test_mnist_selection_ignores_test_labels(run_reproduce, data_directory, tmp_path):
    mislabeled_directory = tmp_path / "mislabeled"
    shutil.copytree(data_directory / "vision/mnist", mislabeled_directory / "vision/mnist")
    labels_path = mislabeled_directory / "vision/mnist/t10k-labels-idx1-ubyte.gz"
    content = gzip.decompress(labels_path.read_bytes())
    labels_path.write_bytes(gzip.compress(content[:8] + content[8:][::-1]))
    settings = {"methods": "S+W+D+LC-L", "steps": 8, "dropouts": "0.3,0.7"}
    original_rows, mislabeled_rows = (
        run_reproduce("mnist", data=directory, output=f"{directory.name}-out", **settings).rows
        for directory in (data_directory, mislabeled_directory)
    )
    pd.testing.assert_frame_equal(
        original_rows.drop(columns="accuracy"), mislabeled_rows.drop(columns="accuracy")
    )
    assert original_rows["accuracy"].mean() > mislabeled_rows["accuracy"].mean() + 0.1


def test_cifar10_continues_after_diverged_candidate(run_reproduce):
    result = run_reproduce(
        "cifar10", methods="S+W+LC-L", steps=4, last_strengths="1e30,0.01", seeds=2
    )
    assert result.rows[["strength", "seed", "diverged"]].to_numpy().tolist() == [
        [1e30, 0, 1],
        [0.01, 0, 0],
        [0.01, 1, 0],
    ]
    assert result.read_table("table9")[0]["test"].endswith("(79.3)")
    assert "diverged" in result.stdout


def test_interrupted_training_resumes_from_checkpoint(run_reproduce, monkeypatch):
    settings = {"networks": "dense", "dense_epochs": 12, "widths": "16,8"}
    uninterrupted = run_reproduce("gradients", output="uninterrupted", **settings)
    step_numbers = []

    def interrupt_twentieth_call(step):
        step_numbers.append(step.number)
        if len(step_numbers) == 20:
            raise KeyboardInterrupt
        return compute_gradient_magnitudes(step)

    monkeypatch.setattr(gradients, "compute_gradient_magnitudes", interrupt_twentieth_call)
    assert run_reproduce("gradients", **settings).exit_code == 130
    resumed = run_reproduce("gradients", **settings)
    assert step_numbers[20] > 1
    columns = ["accuracy", "test_error"]
    pd.testing.assert_frame_equal(resumed.rows[columns], uninterrupted.rows[columns])
    assert not list(resumed.directory.glob("*.checkpoint"))


def test_gradients_records_each_term(run_reproduce):
    result = run_reproduce("gradients")
    assert len(result.rows) == len(result.read_table("ratios")) == 4
    for row in result.rows.itertuples():
        total, loss, penalty = map(parse_series, (row.last_total, row.last_loss, row.last_penalty))
        assert len(total) == 3
        assert penalty.all() if "LC" in row.method else not penalty.any()
        assert (total <= (loss + penalty) * 1.0001).all()
        assert parse_series(row.test_error)[-1] == pytest.approx(1 - row.accuracy, abs=1e-5)


def test_gradient_measurement_does_not_affect_training(run_reproduce):
    frequent_rows, infrequent_rows = (
        run_reproduce("gradients", output=str(interval), networks="dense", every=interval).rows
        for interval in (1, 99)
    )
    assert frequent_rows["last_total"][1] != infrequent_rows["last_total"][1]
    assert frequent_rows["test_error"].tolist() == infrequent_rows["test_error"].tolist()


def test_gradient_magnitudes_cancel_opposite_terms_in_total():
    network = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 4), nn.Linear(4, 2))
    penultimate_sum, last_sum = network[1].weight.sum(), network[2].weight.sum()
    loss, penalty = 2 * penultimate_sum + 3 * last_sum, penultimate_sum - 3 * last_sum
    step = training.Step(1, 1, network, loss, penalty)
    assert compute_gradient_magnitudes(step).tolist() == [[3, 0], [2, 3], [1, 3]]


def test_compute_accuracies_returns_top_1_and_top_5():
    class ConstantLogits(nn.Linear):
        def forward(self, pixels):
            return torch.tensor([[*range(7)]] * 3 + [[np.nan] * 7])

    images = ImageSubset(np.zeros((4, 2, 2, 1), np.uint8), np.array([6, 2, 1, 0]))
    assert compute_accuracies(ConstantLogits(1, 1), images) == (0.25, 0.5)


def test_imagenet_on_small_dataset_marks_table_7_not_run(run_reproduce, data_directory, tmp_path):
    shutil.copytree(data_directory / "vision/cifar10/train", tmp_path / "photos/train")
    shutil.copytree(data_directory / "vision/cifar10/test", tmp_path / "photos/val")
    settings = {"networks": "googlenet", "curve_steps": 2, "curve_strengths": 0.03}
    result = run_reproduce("imagenet", "--data", tmp_path / "photos", **settings)
    rows = result.rows
    assert rows[["dataset", "network"]].drop_duplicates().to_numpy().tolist() == [
        ["imagenet", "googlenet"],
        ["cifar10", "cifar10-quick"],
    ]
    assert (rows["top_5_accuracy"] > rows["accuracy"]).all()
    assert "Table 7 was not run" in result.stdout
    assert [row["λ"] for row in result.read_table("convergence")] == ["0", "0.03"]


def test_overfitting_compares_methods_on_one_schedule(run_reproduce):
    result = run_reproduce("overfitting", schedules="1,2", seeds=2)
    rows = result.rows
    schedule_rows = rows.iloc[:2]
    best_index = (schedule_rows["train_accuracy"] - 0.869).abs().idxmin()
    assert set(rows["steps"][2:]) == {rows["steps"][best_index]}
    assert [row["seeds"] for row in result.read_table("table9")] == ["2"] * 5
    assert [row["λ"] for row in result.read_table("convergence")] == ["0", "0.003", "0.03"]


def test_layers_penalizes_each_layer_with_its_strength(run_reproduce, monkeypatch):
    strengths, original_attach = [], training.attach

    def record_and_attach(network, layer_strengths):
        strengths.append(list(layer_strengths.values()))
        return original_attach(network, layer_strengths)

    monkeypatch.setattr(training, "attach", record_and_attach)
    result = run_reproduce("layers", networks="dense", seeds=2)
    assert strengths[:3] == [[1e-3] * 3, [1e-3] * 3, [1e-3, 1e-3, 0.01]]
    *_, layer_row = result.read_table("strengths")
    assert (layer_row["method"], layer_row["seeds"]) == ("per layer", "2")
    assert layer_row["λ by layer"] == " / ".join(f"{value:g}" for value in strengths[-1])


def test_imagenet_rejects_val_without_class_directories(run_reproduce, data_directory, tmp_path):
    shutil.copytree(data_directory / "vision/cifar10/train", tmp_path / "train")
    shutil.copytree(data_directory / "vision/cifar10/test/c0", tmp_path / "val")
    result = run_reproduce("imagenet", data=tmp_path)
    assert result.has_error("no held-out partition", "subdirectory")


def test_imagenet_full_schedule_skips_substitute_dataset(run_reproduce):
    result = run_reproduce("imagenet", steps=0, curves_on="imagenet")
    assert result.has_error("imagenet is missing", "train/CLASS/")


def test_autoencoder_adds_sseq_score_once_model_exists(run_reproduce, tmp_path, monkeypatch):
    result = run_reproduce("autoencoder", steps=15, strengths=0.1)
    unpenalized_row, penalized_row = result.rows.itertuples()
    assert unpenalized_row.accuracy > 0.5
    assert penalized_row.pixel_error > unpenalized_row.pixel_error
    assert len(parse_series(unpenalized_row.sseq_features)) == 12
    assert result.read_table("figure6")[0]["SSEQ"] == "- (52.57)"
    assert "no SSEQ score" in result.stdout
    assert {"filters.png", "weights.png"} <= {path.name for path in result.directory.iterdir()}

    (tmp_path / "sseq").mkdir()
    (tmp_path / "sseq/model.mat").touch()
    monkeypatch.setattr(sseq, "score_features", lambda features, model_path: features[0])
    rows = run_reproduce("autoencoder", data=tmp_path, steps=15, strengths=0.1).rows
    assert rows["sseq"].tolist() == [parse_series(cell)[0] for cell in rows["sseq_features"]]
    assert rows["invocation"].tolist() == [1, 1]


def test_mnist_downloads_without_data_option(run_reproduce, data_directory, tmp_path, monkeypatch):
    train_partition, test_partition = open_dataset("mnist", data_directory / "vision")

    def load_local_mnist(directory, train, download):
        partition = train_partition if train else test_partition
        return SimpleNamespace(data=partition.source, targets=partition.labels.astype(int))

    def raise_offline_error(*_, **__):
        raise RuntimeError("offline")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("torchvision.datasets.MNIST", raise_offline_error)
    assert run_reproduce("gradients", data=None).has_error("mnist is missing", "offline", "--data")
    monkeypatch.setattr("torchvision.datasets.MNIST", load_local_mnist)
    downloaded = run_reproduce("gradients", data=None, networks="dense")
    local = run_reproduce("gradients", output="local", networks="dense")
    pd.testing.assert_frame_equal(downloaded.rows, local.rows)


def test_missing_image_dataset_error_names_path(run_reproduce, tmp_path):
    assert run_reproduce("cifar10", data=tmp_path).has_error("cifar10 is missing", "vision/cifar10")
