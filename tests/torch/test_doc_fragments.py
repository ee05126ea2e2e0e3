"""Runs each `py` code block of the docs with the variables and files that it assumes."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import lightning
import numpy as np
import onnxruntime
import pytest
import timm
import torch
import transformers
from PIL import Image, ImageOps

import lcnn
from lcnn.torch import attach
from lcnn.torch.lightning import LCNNCallback
from lcnn.torch.recipes import CAFFE_RECIPES

ROOT = Path(__file__).parents[2]


def read_fragments(page):
    return re.findall(r"^```py\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.S | re.M)


def run_fragment(fragment, **namespace):
    exec(fragment, namespace)
    return namespace


def test_readme_fragment_adds_penalty():
    (fragment,) = read_fragments("README.md")
    module, x, y = torch.nn.Linear(4, 3), torch.randn(5, 4), torch.randint(3, (5,))
    criterion = torch.nn.CrossEntropyLoss()
    loss = run_fragment(fragment, module=module, criterion=criterion, x=x, y=y)["loss"]
    torch.testing.assert_close(loss, criterion(z := module(x), y) + 0.015 * (z**2).sum(1).mean())


def test_trainer_fragments_attach_penalty(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lightning_fragment, transformers_fragment = read_fragments("docs/pytorch.md")
    callbacks = run_fragment(lightning_fragment, lightning=lightning)["trainer"].callbacks
    assert LCNNCallback in map(type, callbacks)
    config = transformers.BertConfig(vocab_size=4, hidden_size=12, num_hidden_layers=1)
    trainer = transformers.Trainer(
        transformers.BertForSequenceClassification(config),
        transformers.TrainingArguments("out", max_steps=2, save_strategy="no", report_to="none"),
        train_dataset=[{"input_ids": [1, 2], "labels": 1}],
    )
    run_fragment(transformers_fragment, attach=attach, trainer=trainer)
    assert trainer.state.global_step == 2


@pytest.mark.usefixtures("image_directory")
def test_image_fragments_fit_export_and_train(bar_images, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit_fragment, onnx_fragment, caffe_fragment = read_fragments("docs/images.md")
    create_model = timm.create_model
    monkeypatch.setattr(
        timm,
        "create_model",
        lambda _, pretrained, **options: create_model("test_resnet", **options),
    )
    images, labels = bar_images
    for index in range(60, 70):
        path = Path("labeled-photos", ("across", "down")[labels[index]], f"{index}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[index]).save(path)
    shutil.copytree("labeled-photos", "more-photos")
    shutil.copy(path, "new.jpg")
    run_fragment(fit_fragment)

    lcnn.to_onnx(model := lcnn.load("model.lcnn"), "model.onnx")
    modules = {"onnxruntime": onnxruntime, "Image": Image, "ImageOps": ImageOps, "json": json}
    onnx_namespace = run_fragment(onnx_fragment, np=np, **modules)
    assert onnx_namespace["classes"] == ["across", "down"]
    np.testing.assert_allclose(
        onnx_namespace["probabilities"], model.predict_proba(["new.jpg"]), atol=0.02
    )

    monkeypatch.setitem(CAFFE_RECIPES, "lenet", replace(CAFFE_RECIPES["lenet"], n_steps=2))
    pixels = np.zeros((64, 28, 28, 1), np.uint8)
    caffe_namespace = run_fragment(
        caffe_fragment, pixels=pixels, labels=np.arange(64) % 10, test_pixels=pixels[:3]
    )
    assert caffe_namespace["logits"].shape == (3, 10)
