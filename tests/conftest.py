import os
import signal
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

# A shell starts a background job with Ctrl-C ignored, and children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=["inline", "ray"])
def engine(request):
    """Runs a test on both engines. All tests share one embedded Ray."""
    return request.param


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(os.environ.get("RANVIER_DATA", ROOT.parent / "shared"))
    if not folder.is_dir():
        pytest.skip(f"needs the public data sets in {folder}; set RANVIER_DATA")
    return folder
