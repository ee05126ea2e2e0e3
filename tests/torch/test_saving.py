import numpy as np
import pytest
import timm
import torch

import lcnn
from lcnn.common.exceptions import ModelFileError
from lcnn.torch import ImageClassifier


def test_load_restores_pretrained_model_without_downloading(bar_images, tmp_path, monkeypatch):
    pixels, labels = bar_images
    create_model, pretrained_arguments = timm.create_model, []

    def create_model_offline(name, pretrained, **options):
        pretrained_arguments.append(pretrained)
        return create_model(name, **options)

    monkeypatch.setattr(timm, "create_model", create_model_offline)
    model = ImageClassifier("test_resnet", size=32, epochs=1).fit(pixels, labels)
    lcnn.save(model, model_path := tmp_path / "m.lcnn")
    loaded_model = lcnn.load(model_path)
    assert pretrained_arguments[0] and not any(pretrained_arguments[1:])
    np.testing.assert_array_equal(loaded_model.predict_proba(pixels), model.predict_proba(pixels))
    assert not loaded_model.network_.body.bn1.running_mean.any()


@pytest.mark.parametrize("overrides", [{"act_layer": torch.nn.ELU}, {"in_chans": 1}])
def test_load_rejects_network_that_timm_builds_differently(
    overrides, bar_images, tmp_path, monkeypatch
):
    model = ImageClassifier("test_resnet", pretrained=False, size=32, epochs=1).fit(*bar_images)
    lcnn.save(model, model_path := tmp_path / "m.lcnn")
    create_model = timm.create_model
    monkeypatch.setattr(
        timm, "create_model", lambda *args, **options: create_model(*args, **options, **overrides)
    )
    with pytest.raises(ModelFileError, match=f"pip install timm=={timm.__version__}"):
        lcnn.load(model_path)


def test_save_rejects_network_that_loading_would_change(bar_images, tmp_path):
    model = ImageClassifier("lenet", epochs=2).fit(*bar_images)
    model.network_.body.relu = torch.nn.Identity()
    with pytest.raises(ValueError, match="layers are no longer those of lenet"):
        lcnn.save(model, tmp_path / "m.lcnn")
    assert not list(tmp_path.iterdir())
