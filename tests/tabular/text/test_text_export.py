import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lcnn
from lcnn import LCNNClassifier

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def export_predictor(model, directory, packed=False):
    """Return a function that predicts a frame with only the exported file."""
    lcnn.to_onnx(model, path := directory / "model.onnx", packed=packed)
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    metadata = session.get_modelmeta().custom_metadata_map

    def predict_proba(frame):
        feed = {}
        for tensor in session.get_inputs():
            cells = frame[json.loads(metadata[tensor.name]) if packed else [tensor.name]]
            is_string = tensor.type == "tensor(string)"
            feed[tensor.name] = cells.fillna("").to_numpy(object) if is_string else cells.to_numpy()
        return session.run(["probabilities"], feed)[0]

    return predict_proba


@pytest.mark.parametrize("packed", [False, True])
def test_ensemble_takes_raw_strings(ensemble, new_reviews, unusual_reviews, packed, tmp_path):
    X = pd.concat([new_reviews[0], unusual_reviews])
    actual = export_predictor(ensemble, tmp_path, packed)(X)
    np.testing.assert_allclose(actual, ensemble.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("text_encoding", ["ngrams", "components"])
@pytest.mark.parametrize("columns", [["review"], ["job"], ["review", "age"], ["job", "member"]])
def test_network_takes_raw_strings(reviews, unusual_reviews, text_encoding, columns, tmp_path):
    model = LCNNClassifier(8, max_iter=3, text_encoding=text_encoding, random_state=0)
    model.fit(reviews[0][columns], reviews[1])
    X = pd.concat([reviews[0][:50], unusual_reviews])
    predict_proba = export_predictor(model, tmp_path)
    actual = predict_proba(X)
    np.testing.assert_allclose(actual, model.predict_proba(X), atol=1e-4)
    assert predict_proba(X[:0]).shape == (0, 2)


def test_compressed_model_takes_raw_strings(ensemble, reviews, unusual_reviews, tmp_path):
    small = lcnn.compress(ensemble, *reviews, max_parameters=400)
    assert small.n_parameters_ <= 400
    X = pd.concat([reviews[0][:50], unusual_reviews])
    actual = export_predictor(small, tmp_path)(X)
    np.testing.assert_allclose(actual, small.predict_proba(X), atol=1e-4)


def test_any_unicode_string_gives_the_same_probabilities(reviews, tmp_path):
    model = LCNNClassifier(8, max_iter=3, random_state=0).fit(reviews[0][["review"]], reviews[1])
    predict_proba = export_predictor(model, tmp_path)
    fragments = st.sampled_from(["gre", "AT", " ", "很", "ß", "좋", "で", "n/a", "\n"]) | st.text()

    @settings(max_examples=60, deadline=None, derandomize=True)
    @given(st.lists(fragments).map("".join))
    def check_text(text):
        X = pd.DataFrame({"review": [text, "great box"]})
        np.testing.assert_allclose(predict_proba(X), model.predict_proba(X), atol=1e-4)

    check_text()
