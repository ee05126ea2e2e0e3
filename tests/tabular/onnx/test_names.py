import json

import numpy as np
import pytest

import lcnn

onnxruntime = pytest.importorskip("onnxruntime")


@pytest.mark.filterwarnings("ignore:An ONNX output is named")
@pytest.mark.parametrize("packed", [False, True])
def test_output_keeps_its_name_beside_column_of_that_name(packed, tmp_path):
    values = np.random.default_rng(0).normal(size=(60, 2))
    X = {"probabilities": values[:, 0], "probabilities_": values[:, 1]}
    model = lcnn.LCNNClassifier(max_iter=3, random_state=0).fit(X, values[:, 0] > 0)
    lcnn.to_onnx(model, tmp_path / "model.onnx", packed=packed)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    renamed = json.loads(session.get_modelmeta().custom_metadata_map.get("renamed_inputs", "{}"))
    inputs = {renamed.get(name, name): column[:, None] for name, column in X.items()}
    (probabilities,) = session.run(["probabilities"], {"numbers": values} if packed else inputs)
    np.testing.assert_allclose(probabilities, model.predict_proba(X), atol=1e-4)
