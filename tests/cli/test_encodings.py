import pytest


def write_cities(path, cities, encoding):
    rows = [f"{cities[index % len(cities)]},{index % 7},{index % 2}" for index in range(60)]
    path.write_text("\n".join(["city,size,label", *rows, ""]), encoding)
    return path


def test_inspect_shows_cell_only_beside_guessed_encoding(run_cli, tmp_path):
    path = write_cities(tmp_path / "table.csv", ["Bonn", "Köln", "Orléans"], "cp1252")
    result = run_cli("inspect", path, "--target", "label")
    assert "as in 'Köln'" in result.stdout
    assert "'Köln'. If that is wrong, pass --encoding" in result.stderr
    result = run_cli("inspect", path, "--target", "label", "--encoding", "cp1252")
    assert "as in" not in result.stdout and "guess" not in result.stderr


@pytest.mark.parametrize("is_guess_at_fit", [False, True])
def test_predict_stops_if_all_non_ascii_values_miss_categories(is_guess_at_fit, run_cli, tmp_path):
    cities = ["Köln", "Orléans"]
    legacy_path = write_cities(tmp_path / "legacy.csv", cities, "cp850")  # Never guessed.
    unicode_path = write_cities(tmp_path / "unicode.csv", cities, "utf-8")
    fit_path, path = (legacy_path, unicode_path) if is_guess_at_fit else (unicode_path, legacy_path)
    model_path = tmp_path / "model.lcnn"
    assert run_cli("fit", fit_path, "--target", "label", "-o", model_path).exit_status == 0
    run_cli("predict", model_path, path).assert_error("In 'city'", "--encoding")
    encoding = "utf-8" if is_guess_at_fit else "cp850"
    assert len(run_cli("predict", model_path, path, "--encoding", encoding).parse_csv()) == 60
    new_cities_path = write_cities(tmp_path / "new.csv", ["São Paulo"], "utf-8")
    assert len(run_cli("predict", model_path, new_cities_path).parse_csv()) == 60
