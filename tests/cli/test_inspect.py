import json

import numpy as np
import pytest
import xlsxwriter


@pytest.fixture
def run_inspect(run_cli, write_file):
    """A function that runs `lcnn inspect --json`, and returns its result and standard error."""

    def run_inspect(content, *options, target="churn"):
        result = run_cli("inspect", write_file(content), "--target", target, "--json", *options)
        assert result.exit_status == 0, result.stderr
        return json.loads(result.stdout), result.stderr

    return run_inspect


def test_inspect_json_lists_rows_classes_and_columns_in_file_order(run_inspect, customers):
    customers.loc[:2, "spend"] = np.nan
    summary, notes = run_inspect(customers, target="CHURN")
    assert (summary["rows"], notes) == (200, "")
    assert summary["classes"] == customers["churn"].value_counts().to_dict()
    assert list(summary["columns"].items()) == [
        ("id", {"kind": "ignored", "missing": 0}),
        ("age", {"kind": "numeric", "missing": 0}),
        ("spend", {"kind": "numeric", "missing": 3}),
        ("plan", {"kind": "categorical", "missing": 0}),
        ("joined", {"kind": "date", "missing": 0}),
    ]


def test_inspect_requires_target_number_without_header(run_cli, write_file, run_inspect, customers):
    content = customers.to_csv(index=False, header=False)
    summary, _ = run_inspect(content, target=6)
    assert summary["rows"] == 200 and list(summary["columns"]) == ["1", "2", "3", "4", "5"]
    run_cli("inspect", write_file(content), "-t", "churn").assert_error("no header", "1 to 6")


def test_inspect_applies_column_roles(run_inspect, customers):
    options = ["--drop", "spend,5", "--categorical", "Age", "--group", "plan"]
    summary, _ = run_inspect(customers, *options)
    kinds = [column["kind"] for column in summary["columns"].values()]
    assert kinds == ["ignored", "categorical", "ignored", "ignored", "ignored"]


def test_inspect_skips_and_counts_unlabeled_rows(run_inspect, customers):
    customers = customers.astype(str)
    customers.loc[[3, 8, 9], "churn"] = ["", "?", "NA"]
    customers.loc[[3, 4], "age"] = ["not a number", "NA"]
    summary, notes = run_inspect(customers)
    assert summary["rows"] == 197 and set(summary["classes"]) == {"yes", "no"}
    assert "Skipped 3 rows without a label; the first is line 5" in notes


@pytest.mark.parametrize(
    ("labels", "expected_classes", "expected_note"),
    [
        (["yes"] * 9 + ["YES", " no "] + ["no"] * 9, {"no": 10, "yes": 10}, "'YES' (1 cell)"),
        (["hid", "hId"] * 10, {"hId": 10, "hid": 10}, "kept apart"),
        (["None", "Mild"] * 10, {"Mild": 10, "None": 10}, ""),
        (["NA", "EU"] * 10, {"EU": 10, "NA": 10}, ""),
        (["+", "-"] * 10, {"+": 10, "-": 10}, ""),
        (["01", "1"] * 10, {"01": 10, "1": 10}, ""),
        (["1", "1.0", "0", "NA"] * 5, {"0": 5, "1": 10}, "Skipped 5 rows"),
    ],
)
def test_inspect_normalizes_labels(run_inspect, customers, labels, expected_classes, expected_note):
    summary, notes = run_inspect(customers[:20].assign(churn=labels))
    assert summary["classes"] == expected_classes and expected_note in notes


def test_inspect_reports_target_leak(run_inspect, customers):
    refunds = (customers["churn"] == "yes") * customers["age"]
    _, notes = run_inspect(customers.assign(refund=refunds))
    assert notes.count("leak") == 1 and "--drop 'refund'" in notes


@pytest.mark.parametrize(
    ("options", "expected_fragments"),
    [
        (["--target", "chrun"], ["'chrun'", "Did you mean 'churn'?"]),
        (["--target", "churn", "--drop", "spnd"], ["Did you mean 'spend'?"]),
        (["--target", "churn", "--weight", "plan"], ["'plan', line 2", "is not a valid weight"]),
        (["--target", "churn", "--drop", "churn"], ["cannot also be given to --drop"]),
        (["--target", "spend"], ["measurement"]),
        (["--target", "age"], ["measurement", "--categorical 'age'"]),
        (["--target", "id"], ["an id"]),
        (["--target", "churn", "--decimal", "x"], ["decimal mark"]),
        (["--target", "churn", "--encoding", "elvish"], ["Unknown encoding 'elvish'"]),
        ([], ["--target"]),
    ],
)
def test_inspect_invalid_option_prints_one_line(
    run_cli, write_file, customers, options, expected_fragments
):
    run_cli("inspect", write_file(customers), *options).assert_error(*expected_fragments)


@pytest.mark.parametrize(
    ("cells", "expected_message", "option", "expected_kind"),
    [
        (["2,500", "1,234"], "line 3: '2,500' is ambiguous", ["--decimal", "."], "numeric"),
        (["01/02/2024"] * 2, "line 3: '01/02/2024' is amb", ["--date-order", "dmy"], "date"),
        ([*range(19), "oops"], "line 22: 'oops' is not a", ["--missing", "oops"], "numeric"),
        ([*range(19), "oops"], "line 22: 'oops' is not a", ["--categorical", "x"], "categorical"),
    ],
)
def test_inspect_suggested_option_resolves_error(
    run_cli, write_file, run_inspect, cells, expected_message, option, expected_kind
):
    lines = [f'"{cell}",{"ab"[index % 2]}\n' for index, cell in enumerate(cells)]
    content = "x,churn\n\n" + "".join(lines)
    result = run_cli("inspect", write_file(content), "-t", "churn")
    result.assert_error("'x'", expected_message, option[0])
    summary, _ = run_inspect(content, *option)
    assert summary["columns"]["x"]["kind"] == expected_kind


def test_inspect_reports_thousands_separator_inferred_from_other_column(run_cli, write_file):
    content = "x,y,churn\n" + '"1,234",0.5,a\n900,1,b\n' * 3
    result = run_cli("inspect", write_file(content), "-t", "churn")
    assert "900 to 1234" in result.stdout and "'x', a comma marks thousands" in result.stderr


def test_inspect_prints_markup_verbatim_and_escapes_control_characters(run_cli, write_file):
    content = "[red]x[/red],\x1b[2Jy,churn\n" + "1,2,[/b]\n2,1,\x1b]0;t\x07\n" * 3
    stdout = run_cli("inspect", write_file(content), "-t", "churn").stdout
    assert "[red]x[/red]" in stdout and "[/b]" in stdout and r"\x1b[2Jy" in stdout
    assert "\x1b" not in stdout and "\x07" not in stdout


def test_inspect_prints_one_note_for_many_merged_spellings(run_inspect, customers):
    names = ["Ada", "Bo", "Cy", "Di", "Ed"]
    _, notes = run_inspect(customers.assign(name=names * 39 + [name.upper() for name in names]))
    assert notes.count("\n") == 1 and "'ADA' (1 cell) is read as 'Ada'" in notes
    assert "'BO', 'CY', 'DI' and 1 more likewise" in notes


def test_inspect_lists_columns_without_target(run_cli, write_file, customers):
    run_cli("inspect", write_file(customers)).assert_error("--target", "'age'", "'churn'")


def test_inspect_rejects_model_file(run_cli, model_path):
    run_cli("inspect", model_path, "--target", "churn").assert_error("is a model file")


def test_inspect_wraps_last_column_in_terminal(run_cli, write_file, customers, monkeypatch):
    labels = [f"a rather long name for class {number}" for number in range(4)]
    arguments = ("inspect", write_file(customers.assign(churn=labels * 50)), "--target", "churn")
    monkeypatch.setenv("COLUMNS", "70")
    piped_output = run_cli(*arguments).stdout
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    terminal_output = run_cli(*arguments).stdout
    assert max(map(len, terminal_output.splitlines())) <= 70
    assert max(map(len, piped_output.splitlines())) > 70
    assert terminal_output.split() == piped_output.split()
    assert terminal_output.splitlines()[2].startswith(" " * len("Columns  "))


def test_inspect_applies_numeric_missing_token_to_workbook_dates_and_percentages(run_cli, tmp_path):
    path = tmp_path / "table.xlsx"
    rows = [[f"2024-01-{day:02}", f"{day}%", "ab"[day % 2]] for day in range(2, 28)]
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        for row_index, row in enumerate([["date", "rate", "y"], *rows, [99999, 99999, "a"]]):
            sheet.write_row(row_index, 0, row)
    summary = json.loads(run_cli("inspect", path, "-t", "y", "--missing", "99999", "--json").stdout)
    assert summary["columns"] == {
        "date": {"kind": "date", "missing": 1},
        "rate": {"kind": "numeric", "missing": 1},
    }
