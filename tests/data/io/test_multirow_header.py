import pytest

BODY = "".join(
    f"{'ab'[index % 2]},{index}.5,{index}.25,{index + 1},{index * 3},{'uvw'[index % 3]}\n"
    for index in range(30)
)
GROUPED_NAMES = ["label", "Real Min", "Real Avg", "Imag Min", "Imag Avg", "site"]
FLAT_HEADER = "label,a,b,c,d,site\n"
FLAT_NAMES = FLAT_HEADER.strip().split(",")
HEADERS = {
    "groups": ("label,Real,,Imag,,site\n,Min,Avg,Min,Avg,\n", GROUPED_NAMES),
    "groups below title": (
        "Study 4\nlabel,Real,,Imag,,site\n,,,,,\n,Min,Avg,Min,Avg,\n",
        GROUPED_NAMES,
    ),
    "repeated groups": ("label,Real,Real,Imag,Imag,site\n,Min,Avg,Min,Avg,\n", GROUPED_NAMES),
    "groups above names": (",Real,,Imag,,\nlabel,Min,Avg,Min,Avg,site\n", GROUPED_NAMES),
    "years": (
        "label,Real,,Imag,,site\n,2019,2020,2019,2020,\n",
        ["label", "Real 2019", "Real 2020", "Imag 2019", "Imag 2020", "site"],
    ),
    "survey monkey": (FLAT_HEADER + "Response,,,,,Response\n", FLAT_NAMES),
    "qualtrics": (
        FLAT_HEADER
        + "Pick one,Age?,Height?,Pets?,Cars?,Where?\n{i:1},{i:2},{i:3},{i:4},{i:5},{i:6}\n",
        FLAT_NAMES,
    ),
    "one unit": (FLAT_HEADER + ",(kg),,,,\n", FLAT_NAMES),
}


@pytest.mark.parametrize("target", [None, "label"])
@pytest.mark.parametrize(("header", "expected_names"), HEADERS.values(), ids=HEADERS)
def test_header_rows_are_combined(header, expected_names, target, read_content):
    expected = read_content(FLAT_HEADER + BODY).rename_columns(expected_names)
    assert read_content(header + BODY, target=target).to_pydict() == expected.to_pydict()


def test_repeated_header_of_several_rows_is_skipped(read_content):
    assert len(read_content((HEADERS["groups"][0] + BODY) * 2)) == 60


@pytest.mark.parametrize(
    "row",
    ["a,,,,,u", "c,,,,,z", ",<5,<5,,,", ",NA,?,-,,", ",-,-,-,-,", "a,lost,lost,,,u", "c,2020,,,,z"],
)
def test_unusual_first_data_row_is_kept(row, read_content):
    assert len(read_content(f"{FLAT_HEADER}{row}\n{BODY}", target="label")) == 31


def test_survey_checkbox_columns_take_names_of_their_boxes(read_content):
    content = "id,Smoke?,Pets,\n,Response,Cat,Dog\n7,Yes,Cat,\n8,No,Cat,Dog\n9,No,,Dog\n"
    table = read_content(content, target="Smoke?")
    assert (table.column_names, len(table)) == (["id", "Smoke?", "Cat", "Dog"], 3)


@pytest.mark.parametrize("target", [None, "label"])
def test_merged_header_beside_legend(target, read_content, build_sheet):
    def add_header(workbook, sheet):
        for cells, text in {
            "A1:A3": "label",
            "B1:C2": "Real",
            "D1:E2": "Imag",
            "F1:F3": "site",
        }.items():
            sheet.merge_range(cells, text)
        sheet.write_row("B3", ["Min", "Avg"] * 2)
        sheet.write_column("I3", ["Site", "u=North", "v=South"])

    expected = read_content(FLAT_HEADER + BODY).rename_columns(GROUPED_NAMES).to_pylist()
    for row in expected[10:]:  # Most rows then have fewer cells than the first header row.
        row["Real Min"] = row["Real Avg"] = None
    content = build_sheet([[]] * 3 + [row.values() for row in expected], add_header)
    assert read_content(content, target=target).to_pylist() == expected
