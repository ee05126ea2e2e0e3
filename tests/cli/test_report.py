import base64
import json
import os
import re
import shutil
import subprocess
from html import unescape
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import lcnn
from lcnn.cli.main import main

# Text that HTML, Jinja or Matplotlib's mathtext would interpret unless it is escaped.
LABELS = [r"_$\frac$ <b>", "</td><script>document.title='ran'</script>"]
COLUMN_NAMES = ["<img src=x onerror=\"document.title='ran'\">", "$a^$ 大小 {{ 7*7 }}"]
BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "chrome"])), None)
# Loads the report in an iframe of each width, and writes the rendered properties as JSON.
PROBE_HTML = """<pre id="results"></pre><script>
const results = [];
function measurePage(frame) {
  const page = frame.contentDocument;
  page.querySelector("#advanced").open = true;
  results.push({
    title: page.title,
    scriptCount: page.scripts.length,
    imagesRendered: [...page.images].map(image => image.naturalWidth > 0 && image.width > 250),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    linksResolve: [...page.links].every(link => page.querySelector(link.hash)),
    cells: [...page.querySelectorAll("#classes bdi, #columns bdi")].map(cell => cell.innerText),
  });
  document.getElementById("results").textContent = JSON.stringify(results);
}</script>
<iframe src="report.html" width="360" onload="measurePage(this)"></iframe>
<iframe src="report.html" width="1200" onload="measurePage(this)"></iframe>
"""


@pytest.fixture(scope="module")
def markup_report_path(tmp_path_factory):
    """A report on a model's training rows, whose labels and column names contain markup."""
    directory, rng = tmp_path_factory.mktemp("report"), np.random.default_rng(0)
    X = pd.DataFrame(
        {COLUMN_NAMES[0]: rng.normal(size=90), COLUMN_NAMES[1]: rng.choice(LABELS, 90)}
    )
    y = np.where(X[COLUMN_NAMES[0]] > 0.5, *LABELS)
    model_path, data_path = directory / "m.lcnn", directory / "t.csv"
    report_path = directory / "report.html"
    lcnn.save(lcnn.LCNNClassifier((8,), max_iter=15, random_state=0).fit(X, y), model_path)
    X.assign(label=y).to_csv(data_path, index=False)
    arguments = ["report", model_path, data_path, "--target", "label", "-o", report_path]
    assert main([str(argument) for argument in arguments]) == 0
    return report_path


def test_report_matches_evaluate(run_cli, model_path, write_file, new_customers, tmp_path):
    new_customers.loc[0, "churn"], new_customers.loc[1, "plan"] = "left", "silver"
    arguments = [model_path, write_file(new_customers), "--positive", "yes", "--threshold", 0.2]
    report_path = tmp_path / "report.html"
    assert run_cli("report", *arguments, "-o", report_path).exit_status == 0
    html = report_path.read_text(encoding="utf-8")
    scores = json.loads(run_cli("evaluate", *arguments, "--json").stdout)
    assert f"<strong>{scores['accuracy']:.1%}</strong>" in html
    error_bound = float(re.search(r"at most <strong>([\d.]+)%", html)[1])
    assert 0 <= error_bound - 100 * scores["error_bound"] < 0.1
    recall, positive_count = scores["classes"]["yes"]["recall"], scores["classes"]["yes"]["rows"]
    assert f"correctly predicts {recall * positive_count:.0f} of the {positive_count} rows" in html
    assert "predicts “<bdi>churn</bdi>”" in html
    assert "most important columns: “age” and “plan”" in html
    assert "The model has no class" in html and "not guarantees" in html
    assert "was trained on" not in html
    headings = re.findall('<img alt="([^"]*)"', html)
    assert {"Gains", "Cost by threshold", "The most confident true positive"} <= {*headings}
    assert headings[6:9] == ["Permutation importance", "age", "plan"]
    assert "Higher values raise the probability of “yes”" in html
    assert html.partition('<details id="advanced">')[2].count("<img ") == 3


def test_report_on_one_row_explains_omitted_sections(
    run_cli, model_path, write_file, new_customers, tmp_path
):
    data_path, report_path = write_file(new_customers[:1]), tmp_path / "report.html"
    assert run_cli("report", model_path, data_path, "-o", report_path).exit_status == 0
    html = report_path.read_text(encoding="utf-8")
    assert "only one class" in html and "no learning curves" in html
    assert not re.search(r"\bnan\b", re.sub('src="[^"]*"', "", html))


def test_report_rejects_overwriting_data(run_cli, model_path, write_file, new_customers):
    data_path = write_file(new_customers)
    run_cli("report", model_path, data_path, "-o", data_path).assert_error("overwrite")


def test_report_discloses_training_rows_and_escapes_markup(markup_report_path):
    html = markup_report_path.read_text(encoding="utf-8")
    assert "was trained on" in html and "With 95% confidence" not in html
    assert "<script" not in html and "http:" not in html and "https:" not in html
    svg_images = map(base64.b64decode, re.findall('base64,([^"]+)', html))
    texts = {text for svg in svg_images for text in ElementTree.fromstring(svg).itertext()}
    assert {LABELS[0], COLUMN_NAMES[1], f"Predicted probability of “{LABELS[0]}”"} <= texts


@pytest.mark.skipif(BROWSER is None, reason="needs Chromium")
def test_report_renders_at_mobile_and_desktop_widths(markup_report_path, tmp_path):
    probe_path = markup_report_path.with_name("probe.html")
    probe_path.write_text(PROBE_HTML, encoding="utf-8")
    flags = "headless dump-dom disable-gpu no-first-run allow-file-access-from-files disable-quic "
    flags += "disable-background-networking disable-component-update disable-sync"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " no-sandbox"  # Chromium does not start as root without it.
    command = [BROWSER, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}"]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", probe_path.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=180).stdout.decode()
    expected = {
        "title": "m.lcnn on t.csv",
        "scriptCount": 0,
        "imagesRendered": [True] * markup_report_path.read_text("utf-8").count("<img "),
        "overflow": 0,
        "linksResolve": True,
        "cells": sorted(LABELS) + COLUMN_NAMES,
    }
    assert json.loads(unescape(re.search('"results">(.*?)</pre>', dom)[1])) == [expected] * 2
