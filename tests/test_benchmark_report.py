import datetime
import runpy
from pathlib import Path

import pytest

report = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "report.py"))
PAGE = """Prose.
<!-- benchmark table $PEER -->
old table
<!-- end -->
More prose.
<!-- benchmark broken -->
old figures
<!-- end -->
"""


@pytest.fixture
def page(tmp_path):
    draw = "import sys; open('plot.png', 'w').write(__file__)\n"
    (tmp_path / "table.py").write_text(draw + "print('| 2\\u00d72 |', sys.argv[1])")
    (tmp_path / "broken.py").write_text(draw + "print('| half |'); sys.exit('no data')")
    (tmp_path / "page.md").write_text(PAGE)
    return tmp_path / "page.md"


def test_a_section_replaces_its_block_and_nothing_else(page, monkeypatch):
    monkeypatch.setenv("PEER", "a peer")
    report["main"](["--skip", "broken"], page, page.parent)
    before, after = PAGE.split("old table\n")
    text = page.read_text("utf-8")
    assert text.startswith(f"{before}\n| 2×2 | a peer\n\n*Measured on {datetime.date.today().year}")
    assert text.endswith(after)
    assert (page.parent / "plot.png").read_text().endswith("table.py")


def test_sections_that_fail_are_named_and_change_nothing(page, monkeypatch):
    monkeypatch.delenv("PEER", raising=False)
    with pytest.raises(SystemExit, match=r"(?s)table was not measured.*PEER.*broken was not"):
        report["main"]([], page, page.parent)
    assert page.read_text() == PAGE
    assert not (page.parent / "plot.png").exists()


def test_each_block_of_the_real_page_names_a_script():
    text = report["PAGE"].read_text("utf-8")
    names = report["blocks"](text)
    assert len(names) == text.count("<!-- benchmark ") == text.count("<!-- end -->") > 0
    assert all((report["HERE"] / f"{name}.py").exists() for name in names)
