from pathlib import Path

from lcnn.cli.main import main
from lcnn.paper.figures import END_MARKER, START_MARKER, build_figures_table

ROOT = Path(__file__).parents[2]


def test_paper_page_shows_stored_results():
    table = build_figures_table(ROOT / "results/paper")
    assert table in (ROOT / "docs/paper.md").read_text(encoding="utf-8")


def test_figures_command_replaces_only_marked_text(tmp_path, capsys):
    (tmp_path / "gradients").mkdir()
    (tmp_path / "gradients/errors.csv").write_text(
        "network,S+W,S+W+LC-L\nLeNet,1.5 ± 0.1 (0.94),1.25 (0.84)\n", encoding="utf-8-sig"
    )
    page_path = tmp_path / "page.md"
    arguments = ["reproduce", "figures", "--data", str(tmp_path), "-o", str(page_path)]
    page_path.write_text(f"before\n{START_MARKER}\nstale\n{END_MARKER}\nafter\n")
    assert main(arguments) == 0
    page = page_path.read_text(encoding="utf-8")
    assert page.startswith("before\n") and page.endswith("\nafter\n") and "stale" not in page
    assert "| 1.5 ± 0.1 → 1.25 |" in page and "| not run |" in page

    page_path.write_text("no markers")
    assert main(arguments) == 1 and START_MARKER in capsys.readouterr().err
    assert page_path.read_text() == "no markers"
