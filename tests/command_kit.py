"""The `ranvier` command, run in the test's own process."""

import sys

import pytest

from ranvier.apps.cli import main


def ranvier(*arguments):
    """The exit status or, for bad input, the message."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ending:
        patch.setattr(sys, "argv", ["ranvier", *map(str, arguments)])
        main()
    return ending.value.code
