"""What is public stays, and the reference says what it is."""

import functools

import pytest
import reference
from conftest import ROOT

generated = functools.cache(reference.generated)


def stored(name):
    return (ROOT / name).read_text(encoding="utf-8")


def test_nothing_public_has_changed_or_gone():
    now = generated()[reference.LISTING].splitlines()
    lost = [line for line in stored(reference.LISTING).splitlines() if line not in now]
    if lost:
        pytest.fail(
            "Users rely on these, and the code no longer has them in this form:\n\n"
            + "\n".join(lost)
            + "\n\nIf users gain by the break, put its upgrade step in CHANGELOG.md. Then, or if "
            "a line has only gained optional parameters or further choices, run "
            f"`make reference` and commit {reference.LISTING}. See docs/compatibility.md.",
            pytrace=False,
        )


def test_nothing_became_public_unnoticed():
    before = stored(reference.LISTING).splitlines()
    new = [line for line in generated()[reference.LISTING].splitlines() if line not in before]
    if new:
        pytest.fail(
            "These are new, and are promised to users once they are released:\n\n"
            + "\n".join(new)
            + "\n\nIf users need them, run `make reference` and commit the result. If not, take "
            "the name out of `__all__`, or give the member a leading underscore.",
            pytrace=False,
        )


@pytest.mark.parametrize("page", ["docs/api.md", "docs/commands.md"])
def test_the_reference_is_current(page):
    if stored(page) != generated()[page]:
        pytest.fail(f"{page} is out of date: run `make reference`", pytrace=False)
