import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from lcnn.torch.device import create_device_context
from lcnn.torch.global_state import use_full_precision
from lcnn.torch.networks import ImageNetwork, build_network
from lcnn.torch.recipes import CAFFE_RECIPES, Recipe
from lcnn.torch.steps import is_static_network
from lcnn.torch.training import Observer, predict_logits, train
from lcnn.torch.vision.checkpoints import CheckpointMismatchError, CheckpointWriter

CPU_CONTEXT = create_device_context("cpu", "float32")


def create_small_network(*extra_layers):
    torch.manual_seed(0)
    body = nn.Sequential(
        nn.Conv2d(3, 4, 5, 3), *extra_layers, nn.ReLU(), nn.Flatten(), nn.Linear(64, 2)
    )
    return ImageNetwork(body, torch.full((3, 1, 1), 64.0), torch.tensor(1 / 64), 16)


def test_train_follows_caffe_update_rule_with_penalty(bar_images):
    pixels, labels = bar_images
    network = create_small_network()
    reference = copy.deepcopy(network)
    recipe = replace(CAFFE_RECIPES["lenet"], n_steps=4, batch_size=len(labels), strength=0.2)
    history = train(network, pixels, labels, recipe, hardware=CPU_CONTEXT)

    inputs = torch.tensor(pixels).permute(0, 3, 1, 2).float()
    velocities = {name: 0 for name, _ in reference.named_parameters()}
    for step in range(4):
        reference.zero_grad()
        logits = reference(inputs)
        loss = functional.cross_entropy(logits, torch.tensor(labels))
        penalty = 0.1 * (logits**2).sum(1).mean()
        (loss + penalty).backward()
        assert history[step]["loss"] == pytest.approx(loss.item(), rel=1e-3)
        assert history[step]["penalty"] == pytest.approx(penalty.item(), rel=1e-3)
        for name, parameter in reference.named_parameters():
            learning_rate = 0.01 * (1 + 1e-4 * step) ** -0.75 * (2 if name.endswith("bias") else 1)
            gradient = parameter.grad + 5e-4 * parameter.data
            velocities[name] = 0.9 * velocities[name] + learning_rate * gradient
            parameter.data -= velocities[name]
    assert_close(network.state_dict(), reference.state_dict())


def test_train_adds_googlenet_auxiliary_heads_to_loss_and_penalty(bar_images):
    def sum_over_heads(compute_term):
        weighted_heads = zip((1, 0.3, 0.3), outputs[0], strict=True)
        return sum(weight * compute_term(logits) for weight, logits in weighted_heads)

    class CheckingObserver(Observer):
        def before_backward(self, step):
            targets = torch.zeros(2, dtype=torch.long)
            expected_loss = sum_over_heads(lambda logits: functional.cross_entropy(logits, targets))
            expected_penalty = sum_over_heads(lambda logits: 0.1 * (logits**2).sum(1).mean())
            assert_close(step.loss, expected_loss)
            assert_close(step.penalty, expected_penalty)

    network, outputs = build_network("googlenet", 2, size=64), []
    network.register_forward_hook(lambda _module, _inputs, output: outputs.append(output))
    pixels, labels = bar_images[0][:2].repeat(4, 1).repeat(4, 2), np.zeros(2, int)
    recipe, observer = Recipe(1, 2, 0.01, strength=0.2), CheckingObserver()
    (metrics,) = train(network, pixels, labels, recipe, hardware=CPU_CONTEXT, observer=observer)
    assert metrics["penalty"] > 0
    assert predict_logits(network, pixels).shape == (2, 2)


@pytest.mark.parametrize(("optimizer", "precision"), [("sgd", "float32"), ("adamw", "float16")])
def test_train_resumes_interrupted_run_bit_for_bit(
    bar_images, tmp_path, monkeypatch, optimizer, precision
):
    step_numbers = []

    class InterruptingObserver(Observer):
        def after_step(self, step):
            step_numbers.append(step.number)
            if len(step_numbers) == 6:
                raise KeyboardInterrupt

    def run_training(**options):
        network = create_small_network(nn.BatchNorm2d(4), nn.Dropout(0.3))
        recipe = Recipe(11, 32, 0.01, optimizer, strength=0.1, augmentation="crop-mirror")
        device_context = create_device_context("cpu", precision)
        history = train(network, *bar_images, recipe, hardware=device_context, **options)
        return network.state_dict(), history

    monkeypatch.setattr(CheckpointWriter, "is_due", lambda self: True)
    options = {"checkpoint": tmp_path / "run", "observer": InterruptingObserver()}
    with pytest.raises(KeyboardInterrupt):
        run_training(**options)
    assert_close(run_training(**options), run_training(), atol=0, rtol=0)
    assert step_numbers == list(range(1, 12))


def test_train_rejects_and_preserves_checkpoint_of_other_run(bar_images, tmp_path):
    pixels, labels = bar_images
    checkpoint_path, recipe = tmp_path / "run", Recipe(2, 8, 0.01)
    train(create_small_network(), pixels, labels, recipe, checkpoint=checkpoint_path)
    original_content = checkpoint_path.read_bytes()
    for changed_arguments in [
        (pixels, labels, replace(recipe, seed=1)),
        (pixels, 1 - labels, recipe),
        (pixels // 2, labels, recipe),
    ]:
        with pytest.raises(CheckpointMismatchError):
            train(create_small_network(), *changed_arguments, checkpoint=checkpoint_path)
    assert checkpoint_path.read_bytes() == original_content


def test_train_removes_hooks_and_restores_random_state(bar_images):
    network = create_small_network(nn.Dropout())
    random_state = torch.get_rng_state()
    train(network, *bar_images, Recipe(2, 8, 0.01, strength=0.1, layers="all"))
    assert torch.equal(torch.get_rng_state(), random_state)
    assert not any(layer._forward_hooks for layer in network.modules())


def test_train_keeps_batch_norm_frozen_when_observer_predicts(bar_images):
    class PredictingObserver(Observer):
        def after_epoch(self, step):
            return {"max_logit": float(predict_logits(step.network, bar_images[0]).max())}

    network = create_small_network(batch_norm := nn.BatchNorm2d(4))
    recipe = Recipe(4, 60, 0.1, freeze_batch_norm=True)
    history = train(network, *bar_images, recipe, observer=PredictingObserver())
    assert not batch_norm.running_mean.any() and batch_norm.bias.any()
    assert [metrics["epoch"] for metrics in history if "max_logit" in metrics] == [1, 2]


def test_train_raises_on_divergence(bar_images):
    with pytest.raises(FloatingPointError, match="diverged"):
        train(create_small_network(), *bar_images, Recipe(20, 8, 1e6, strength=1.0))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_train_converges_in_mixed_precision(bar_images, device, precision):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("requires a GPU")
    pixels, labels = bar_images
    network, recipe = create_small_network(), Recipe(40, 16, 0.01, "adamw", strength=0.03)
    train(network, pixels, labels, recipe, hardware=create_device_context(device, precision))
    assert np.mean(predict_logits(network, pixels).argmax(1) == labels) > 0.95


requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a GPU")


class RecordingObserver(Observer):
    """Keeps each step's tensors, and requests an eager step now and then."""

    def __init__(self):
        self.losses, self.gradients, self.eager_steps = [], [], []

    def needs_before_backward(self, step_number):
        return step_number % 7 == 0

    def before_backward(self, step):
        self.eager_steps.append(step.number)

    def after_step(self, step):
        self.losses.append(step.loss)
        self.gradients.append(step.network.body[-1].weight.grad.clone())


def test_observer_selects_steps_for_before_backward(bar_images):
    observer = RecordingObserver()
    train(create_small_network(), *bar_images, Recipe(15, 8, 0.01), observer=observer)
    assert observer.eager_steps == [7, 14]


@requires_gpu
@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
@pytest.mark.parametrize("layers", ["last", "all"])
def test_cuda_graph_matches_eager_steps(bar_images, monkeypatch, optimizer, layers):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda self: replays.append(replay(self)))
    recipe = Recipe(20, 32, 0.01, optimizer, strength=0.1, layers=layers, augmentation="crop")

    def run_training(cuda_graph):
        network = create_small_network(nn.BatchNorm2d(4), nn.Dropout(0.3))
        network.body[0].bias = None  # Its gradient is rounding noise, which AdamW amplifies.
        observer, context = RecordingObserver(), create_device_context("cuda", "float32")
        history = train(
            network, *bar_images, recipe, hardware=context, observer=observer, cuda_graph=cuda_graph
        )
        return network.state_dict(), history, observer.losses, observer.gradients

    with use_full_precision(torch.device("cuda")):
        assert_close(run_training(True), run_training(False), atol=1e-4, rtol=1e-3)
    assert len(replays) == 15


@requires_gpu
def test_cuda_run_resumes_from_checkpoint_and_matches_cpu(bar_images, tmp_path, monkeypatch):
    class InterruptingObserver(Observer):
        def after_step(self, step):
            if step.number == 6:
                raise KeyboardInterrupt

    def run_training(device, **options):
        network, context = create_small_network(), create_device_context(device, "float32")
        recipe = Recipe(14, 32, 0.01, strength=0.1, augmentation="crop-mirror")
        with use_full_precision(context.device):
            train(network, *bar_images, recipe, hardware=context, **options)
        return network.cpu().state_dict()

    monkeypatch.setattr(CheckpointWriter, "is_due", lambda self: True)
    with pytest.raises(KeyboardInterrupt):
        run_training("cuda", checkpoint=tmp_path / "run", observer=InterruptingObserver())
    resumed_state = run_training("cuda", checkpoint=tmp_path / "run")
    assert_close(resumed_state, run_training("cpu"), atol=1e-4, rtol=1e-3)


def test_network_with_python_logic_is_not_static():
    class CustomLayer(nn.ReLU):
        pass

    hooked_layer = nn.ReLU()
    hooked_layer.register_forward_hook(lambda *_: None)
    for layer in (CustomLayer(), hooked_layer, nn.BatchNorm2d(4, momentum=None)):
        assert not is_static_network(create_small_network(layer))
    for name in ("lenet", "cifar10-quick", "test_resnet"):
        assert is_static_network(build_network(name, 2))
