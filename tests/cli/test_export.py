import sys

import numpy as np
import pytest


def test_export_matches_predict(run_cli, write_file, customers, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    frame = customers[["age", "plan", "churn"]].copy()
    frame.loc[::9, "age"] = -999
    data_path, model_path, onnx_path = write_file(frame), tmp_path / "m.lcnn", tmp_path / "m.onnx"
    fit_options = ["-t", "churn", "-o", model_path, "--missing=-999", "--jobs", 1]
    assert run_cli("fit", data_path, *fit_options).exit_status == 0
    assert run_cli("export", model_path, "-o", onnx_path).exit_status == 0
    inputs = {"age": frame[["age"]].to_numpy(float), "plan": frame[["plan"]].to_numpy(object)}
    (probabilities,) = onnxruntime.InferenceSession(onnx_path).run(["probabilities"], inputs)
    expected = run_cli("predict", model_path, data_path).parse_csv()[["p_no", "p_yes"]]
    np.testing.assert_allclose(probabilities, expected, atol=1e-4)


def test_export_rejects_overwriting_model(run_cli, model_path):
    run_cli("export", model_path, "-o", model_path).assert_error("overwrite")


def test_export_without_onnx_prints_install_command(run_cli, model_path, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    for module_name in list(sys.modules):
        if module_name.startswith("lcnn.tabular.onnx."):
            monkeypatch.delitem(sys.modules, module_name)
    run_cli("export", model_path, "-o", tmp_path / "m.onnx").assert_error('pip install ".[onnx]"')
