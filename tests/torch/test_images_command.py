import csv
import io
import json
import shutil
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

import lcnn
from lcnn.cli.main import main
from lcnn.torch import ImageClassifier
from lcnn.torch.vision import loading
from lcnn.torch.vision.checkpoints import CheckpointWriter

FAST_FIT_OPTIONS = ["--network", "lenet", "--epochs", "5", "--batch-size", "16"]


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


@pytest.fixture
def run_command(capfd):
    def run_images_command(*arguments):
        exit_code = main(["images", *map(str, arguments)])
        return CommandResult(exit_code, *capfd.readouterr())

    return run_images_command


def test_fit_and_predict_write_csv_and_report_unreadable_files(
    run_command, image_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr(loading, "FILES_PER_CHUNK", 7)
    across_directory, down_directory = image_directory / "across", image_directory / "down"
    model_path, valid_path = tmp_path / "m.lcnn", down_directory / "03.png"
    (corrupt_path := down_directory / "corrupt.jpg").write_bytes(b"\xff\xd8\xff")
    result = run_command("fit", image_directory, "-o", model_path, *FAST_FIT_OPTIONS)
    assert result.exit_code == 0 and "6 held-out images" in result.stdout
    assert f"Warning: Cannot read {corrupt_path}" in result.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.lcnn", "photos"]

    result = run_command("predict", model_path, valid_path, across_directory, valid_path)
    header, *rows = csv.reader(io.StringIO(result.stdout))
    assert (result.exit_code, header) == (0, ["path", "prediction", "p_across", "p_down"])
    paths = [str(path) for path in (valid_path, *sorted(across_directory.iterdir()), valid_path)]
    assert [row[0] for row in rows] == paths
    assert [row[1] for row in rows] == ["down", *["across"] * 30, "down"]
    probabilities = np.array([row[2:] for row in rows], float)
    np.testing.assert_allclose(probabilities, lcnn.load(model_path).predict_proba(paths), atol=1e-6)

    missing_path = tmp_path / "missing.png"
    result = run_command("predict", model_path, corrupt_path, across_directory, missing_path)
    assert (result.exit_code, result.stdout) == (1, "")
    assert str(corrupt_path) in result.stderr and "missing.png" in result.stderr

    result = run_command("predict", model_path, down_directory, corrupt_path, "--skip-unreadable")
    assert result.exit_code == 0
    assert [line.split(",")[1] for line in result.stdout.splitlines()[1:]] == ["down"] * 30

    result = run_command("predict", model_path, corrupt_path, valid_path, "--skip-unreadable")
    assert result.exit_code == 0 and str(corrupt_path) in result.stderr
    assert result.stdout.splitlines()[1].startswith(f"{valid_path},down")

    result = run_command("predict", model_path, down_directory, "-o", valid_path)
    assert result.exit_code == 1 and "overwrite an input" in result.stderr


def test_scores_report_training_overlap_and_unknown_classes(run_command, image_directory, tmp_path):
    unseen_directory, split_directory = tmp_path / "unseen", tmp_path / "split"
    model_path = tmp_path / "m.lcnn"
    for path in sorted(image_directory.glob("*/5*")):
        (unseen_directory / path.parent.name).mkdir(parents=True, exist_ok=True)
        path.rename(unseen_directory / path.parent.name / path.name)
    shutil.copytree(image_directory, split_directory / "train")
    shutil.copytree(unseen_directory, split_directory / "test")
    shutil.copy(image_directory / "down" / "03.png", split_directory / "test" / "down")
    stdout = run_command("fit", split_directory, "-o", model_path, *FAST_FIT_OPTIONS).stdout
    assert "across (25), down (25)" in stdout
    assert "11 test images" in stdout and "on 1 of these" in stdout

    scores = json.loads(run_command("evaluate", model_path, unseen_directory, "--json").stdout)
    certificate = lcnn.certify(lcnn.load(model_path), unseen_directory)
    assert (scores["rows"], scores["error_bound"]) == (10, certificate.upper_bound)
    assert scores["accuracy"] == pytest.approx(1 - certificate.error)

    result = run_command("evaluate", model_path, split_directory)
    assert "scores are optimistic" in result.stderr and "at most" not in result.stdout

    (unseen_directory / "down").rename(unseen_directory / "sideways")
    result = run_command("evaluate", model_path, unseen_directory, "--json")
    assert "sideways" in result.stderr and json.loads(result.stdout)["accuracy"] <= 0.5

    (unseen_directory / "across").rename(unseen_directory / "round")
    result = run_command("evaluate", model_path, unseen_directory)
    assert result.exit_code == 1
    assert "named after a class of the model: 'across', 'down'" in result.stderr
    assert main(["export", str(model_path), "-o", str(tmp_path / "m.onnx")]) == 0


def test_fit_resumes_after_interrupt_and_writes_identical_file(
    run_command, image_directory, tmp_path, monkeypatch
):
    expected_path, resumed_path = tmp_path / "expected.lcnn", tmp_path / "resumed.lcnn"
    run_command("fit", image_directory, "-o", expected_path, *FAST_FIT_OPTIONS)
    arguments = ["fit", image_directory, "-o", resumed_path, *FAST_FIT_OPTIONS]
    write_checkpoint = CheckpointWriter.write_checkpoint

    def write_and_interrupt(self, state):
        write_checkpoint(self, state)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(CheckpointWriter, "write_checkpoint", write_and_interrupt)
        assert run_command(*arguments).exit_code == 130
        result = run_command(*arguments, "--seed", 1)
        assert result.exit_code == 1 and "--restart" in result.stderr
    assert "Resuming at step 2" in run_command(*arguments).stderr
    assert resumed_path.read_bytes() == expected_path.read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--network", "lenett"], "Did you mean 'lenet'"),
        ([*FAST_FIT_OPTIONS, "--strength", "-1"], "strength"),
        ([*FAST_FIT_OPTIONS, "--learning-rate", "1e30"], "diverged"),
        ([*FAST_FIT_OPTIONS, "--device", "cuda:99"], "no CUDA device"),
    ],
)
def test_fit_reports_error_on_one_line_and_writes_no_file(
    run_command, image_directory, tmp_path, options, message
):
    result = run_command("fit", image_directory, "-o", tmp_path / "m.lcnn", *options)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr.splitlines()[-1]
    assert list(tmp_path.iterdir()) == [image_directory]


def test_fit_help_shows_estimator_defaults(run_command):
    help_text = " ".join(run_command("fit", "--help").stdout.split())
    defaults = ImageClassifier().get_params()
    for name in ("network", "strength", "layers", "augmentation"):
        assert f"[default: {str(defaults[name]).removeprefix('timm/')}]" in help_text


def test_images_command_without_torch_shows_help_and_install_hint():
    script = (
        "import sys; sys.modules['torch'] = None; from lcnn.cli.main import main;"
        "main(['images', '--help']); sys.exit(main(['images', 'fit', '.', '-o', 'm']))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 1 and "predict" in result.stdout
    assert 'pip install ".[torch]"' in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize("split", ["train", "test"])
def test_fit_does_not_overwrite_dataset_image(run_command, image_directory, tmp_path, split):
    for name in ("train", "test"):
        shutil.copytree(image_directory, tmp_path / "splits" / name)
    image_path = tmp_path / "splits" / split / "down" / "03.png"
    original_content = image_path.read_bytes()
    result = run_command("fit", tmp_path / "splits", "-o", image_path, *FAST_FIT_OPTIONS)
    assert result.exit_code == 1 and "would overwrite an input" in result.stderr
    assert image_path.read_bytes() == original_content


def test_fit_does_not_overwrite_training_image(run_command, image_directory):
    image_path = image_directory / "down" / "03.png"
    content = image_path.read_bytes()
    result = run_command("fit", image_directory, "-o", image_path, *FAST_FIT_OPTIONS)
    assert result.exit_code == 1 and "would overwrite an input" in result.stderr
    assert image_path.read_bytes() == content
