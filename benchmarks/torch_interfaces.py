"""Time each PyTorch feature through each interface, against the same job in plain PyTorch.

    python benchmarks/torch_interfaces.py [GROUP ...] --work DIR [--cpu]

The inputs are cropped from scikit-learn's two photos and cached in DIR. Nothing was tuned on them.
Commands are timed as whole processes, so their times include starting Python and importing.
"""

# A job is (label, lcnn's action, the plain PyTorch action). Each action is timed before its
# generator resumes, so it may use the loop variables.
# ruff: noqa: B023

import argparse
import csv
import os
import subprocess
import sys
import time
import timeit
import warnings
from pathlib import Path

import numpy as np
from PIL import Image

BENCHMARK_DIRECTORY = Path(__file__).parent
LCNN_COMMAND = ("-m", "lcnn", "images")
PEER_COMMAND = (BENCHMARK_DIRECTORY / "torch_peers.py",)
PHOTO_SIZE = (4032, 3024)
N_PHOTOS, N_THUMBNAILS = 24, 300
FIRST_STEP_SCRIPT = """
import torch
model = torch.nn.Sequential(torch.nn.Linear(20, 64), torch.nn.ReLU(), torch.nn.Linear(64, 5))
optimizer = torch.optim.AdamW(model.parameters())
{}
(model(torch.ones(32, 20)).logsumexp(1).mean() {}).backward()
optimizer.step()
"""


def extract_patches(n_images, side_length):
    """Return `n_images` square patches of the two photos, and the index of each patch's photo."""
    from sklearn.datasets import load_sample_images
    from sklearn.feature_extraction.image import extract_patches_2d

    patches_by_photo = [
        extract_patches_2d(
            photo, (side_length, side_length), max_patches=n_images // 2, random_state=0
        )
        for photo in load_sample_images().images
    ]
    return np.concatenate(patches_by_photo), np.repeat([0, 1], n_images // 2)


def prepare_inputs():
    """Write the images and the fitted models to the working directory."""
    import torch

    import lcnn
    from lcnn.torch import ImageClassifier

    def create_image_path(directory, label, index):
        Path(directory, str(label)).mkdir(parents=True, exist_ok=True)
        return Path(directory, str(label), f"{index}.jpg")

    pixels, labels = extract_patches(N_PHOTOS, 400)
    # Noise brings each JPEG to a camera's typical 3 MB; the file size determines the decode time.
    noise = np.random.default_rng(0).integers(-6, 7, (*PHOTO_SIZE[::-1], 1), dtype=np.int16)
    for index, (patch, label) in enumerate(zip(pixels, labels, strict=True)):
        photo = (np.asarray(Image.fromarray(patch).resize(PHOTO_SIZE)) + noise).clip(0, 255)
        path = create_image_path("photos", label, index)
        Image.fromarray(photo.astype(np.uint8)).save(path, quality=92)
    photos = sorted(Path("photos").glob("*/*"))
    for n_images in (3, 120, 2000):
        for index in range(n_images):
            create_image_path(f"photos-{n_images}", 0, index).hardlink_to(photos[index % N_PHOTOS])
    for index, (patch, label) in enumerate(zip(*extract_patches(N_THUMBNAILS, 64), strict=True)):
        Image.fromarray(patch).save(create_image_path("thumbnails", label, index))
    model = ImageClassifier(size=224, epochs=1).fit(pixels[::6], labels[::6])
    state = model.network_.body.state_dict()
    torch.save({name: tensor.contiguous() for name, tensor in state.items()}, "peer.pt")
    lcnn.save(model, "model.lcnn")


def make_command_action(*arguments):
    """Return an action that runs Python with `arguments` in a subprocess."""

    def run_command():
        process = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True)
        if process.returncode:
            raise SystemExit(process.stderr.decode())

    return run_command


def generate_startup_jobs():
    """Yield the job that times the imports and the first training step."""
    penalty_code = "from lcnn.torch import attach; reg = attach(model, 0.03)", "+ reg.penalty()"
    yield (
        "Import, `attach` and one step of a small network",
        make_command_action("-c", FIRST_STEP_SCRIPT.format(*penalty_code)),
        make_command_action("-c", FIRST_STEP_SCRIPT.format("", "")),
    )


def generate_fit_jobs(label, directory, size, epochs):
    """Yield the job that times `lcnn images fit` on `directory`."""
    yield (
        f"`images fit`, {label}, {epochs} epochs",
        make_command_action(
            *LCNN_COMMAND, "fit", directory, "-o", "new.lcnn", "--size", size, "--epochs", epochs
        ),
        make_command_action(*PEER_COMMAND, "fit", directory, "new.pt", size, epochs),
    )


def generate_predict_jobs(*image_counts):
    """Yield a job that times `lcnn images predict` for each of `image_counts`."""
    for n_images in image_counts:
        yield (
            f"`images predict`, {n_images:,} photos",
            make_command_action(*LCNN_COMMAND, "predict", "model.lcnn", f"photos-{n_images}"),
            make_command_action(*PEER_COMMAND, "predict", "peer.pt", f"photos-{n_images}"),
        )


def generate_python_jobs():
    """Yield the jobs that time the Python API in this process."""
    import torch
    import torch_peers as peers

    import lcnn
    from lcnn.torch import ImageClassifier, SparseAutoencoder, attach

    warnings.simplefilter("ignore")  # torch.onnx.export emits many warnings.
    model, network = lcnn.load("model.lcnn"), peers.load_network("peer.pt")
    # Warm-up, so that the first timed export does not include the imports that both need.
    torch.onnx.export(torch.nn.Identity(), (torch.ones(1),), "new.onnx", verbose=False)

    def run_step(layers):
        if layers is None:
            return network(x).logsumexp(1).mean().backward()
        with attach(network, 0.03, layers) as reg:
            (network(x).logsumexp(1).mean() + reg.penalty()).backward()

    x = torch.randn(8, 3, 64, 64)
    yield "`attach` and one step of ResNet-18", lambda: run_step("last"), lambda: run_step(None)
    for n_images, epochs in [(20, 2), (160, 2)]:
        dataset = extract_patches(n_images, 64)
        yield (
            f"`ImageClassifier.fit`, {n_images} thumbnails, {epochs} epochs",
            lambda: ImageClassifier(size=64, epochs=epochs).fit(*dataset),
            lambda: peers.fine_tune_network(peers.ArrayDataset(*dataset, 64), epochs),
        )
    pixels, labels = extract_patches(32, 224)
    for label, run_inference, images in [
        ("`predict_proba`, 1 array", model.predict_proba, pixels[:1]),
        ("`predict_proba`, 32 arrays", model.predict_proba, pixels),
        ("`certify`, 32 arrays", lambda X: lcnn.certify(model, X, labels), pixels),
        ("`diagnose`, 32 arrays", lambda X: lcnn.diagnose(model, X, labels), pixels),
    ]:
        yield (
            label,
            lambda: run_inference(images),
            lambda: peers.predict_probabilities(network, images),
        )
    yield (
        "`save`, ResNet-18",
        lambda: lcnn.save(model, "new.lcnn"),
        lambda: torch.save(network.state_dict(), "new.pt"),
    )
    yield (
        "`load`, ResNet-18",
        lambda: lcnn.load("model.lcnn"),
        lambda: peers.load_network("peer.pt"),
    )
    yield (
        "`to_onnx`, ResNet-18",
        lambda: lcnn.to_onnx(model, "new.onnx"),
        lambda: torch.onnx.export(
            network, (torch.ones(1, 3, 224, 224),), "new.onnx", verbose=False
        ),
    )
    for n_images, side_length, n_components, n_steps in [(500, 8, 25, 30), (10_000, 28, 196, 10)]:
        patches, _ = extract_patches(n_images, side_length)
        X = patches[..., 1].reshape(n_images, -1) / np.float32(255)
        autoencoder = SparseAutoencoder(n_components, max_iter=n_steps, random_state=0)
        peer_encoders = []
        yield (
            f"Autoencoder's `fit`, {n_images:,} × {side_length**2}, {n_steps} steps",
            lambda: autoencoder.fit(X),
            lambda: peer_encoders.append(peers.fit_autoencoder(X, n_components, n_steps)),
        )
        yield (
            f"Autoencoder's `transform`, {n_images:,} × {side_length**2}",
            lambda: autoencoder.transform(X),
            lambda: peer_encoders[0](torch.from_numpy(X)),
        )


def get_cpu_seconds():
    """Return the CPU time of this process and its terminated children."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def measure_seconds(action, timer):
    """Return the minimum duration of up to five runs, stopping after 0.5 seconds in total."""
    durations = []
    while len(durations) < 5 and sum(durations) < 0.5:
        durations.append(timeit.timeit(action, "import gc; gc.enable()", timer, number=1))
    return min(durations)


def main():
    groups = {
        "start": generate_startup_jobs(),
        "fit-photos": generate_fit_jobs(f"{N_PHOTOS} photos", "photos", 224, 2),
        "fit-thumbnails": generate_fit_jobs(f"{N_THUMBNAILS} thumbnails", "thumbnails", 64, 4),
        "predict": generate_predict_jobs(3, 120),
        "predict-thousands": generate_predict_jobs(2000),
        "python": generate_python_jobs(),
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(groups))
    parser.add_argument(
        "--work", type=Path, required=True, help="directory for the generated inputs"
    )
    parser.add_argument("--cpu", action="store_true", help="measure CPU time, not wall time")
    parser.add_argument(
        "--results",
        type=Path,
        default=BENCHMARK_DIRECTORY / "results",
        help="directory for the CSV file",
    )
    args = parser.parse_args()
    if unknown_groups := set(args.groups) - set(groups):
        parser.error(f"GROUP must be one of {', '.join(groups)}; got {min(unknown_groups)!r}.")
    path = args.results.absolute() / "torch-interfaces.csv"
    args.work.mkdir(parents=True, exist_ok=True)
    os.chdir(args.work)
    if not Path("model.lcnn").exists():
        prepare_inputs()

    stored_lines = path.read_text(encoding="utf-8").splitlines()[1:] if path.exists() else []
    rows = {row[0]: row for row in csv.reader(stored_lines)}
    timer, timer_name = (get_cpu_seconds, "cpu") if args.cpu else (time.perf_counter, "clock")
    for group in args.groups or groups:
        for label, *actions in groups[group]:
            lcnn_seconds, plain_seconds = (measure_seconds(action, timer) for action in actions)
            rows[label] = [
                label,
                timer_name,
                f"{lcnn_seconds:.3g}",
                f"{plain_seconds:.3g}",
                f"{plain_seconds / lcnn_seconds:.2f}",
            ]
            print("|", " | ".join(rows[label]), "|", flush=True)
            with path.open("w", encoding="utf-8", newline="") as file:
                header = ["job", "time", "lcnn_seconds", "plain_seconds", "lcnn_ratio"]
                csv.writer(file, lineterminator="\n").writerows([header, *rows.values()])


if __name__ == "__main__":
    main()
