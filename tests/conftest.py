import os
import signal

import matplotlib
import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=500)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

# Set-ups for a mirror of the model hub often ask for years, which overflows in httpcore2.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "300"
matplotlib.use("agg")
# The tests run in several processes, which would otherwise fight over the cores.
torch.set_num_threads(1)


def pytest_configure(config):
    # A library that was installed without bytecode is compiled as a test imports it.
    for warning in (":SyntaxWarning", "invalid escape sequence:DeprecationWarning"):
        config.addinivalue_line("filterwarnings", f"ignore:{warning}:.*site-packages")


@pytest.fixture
def default_ctrl_c():
    """A process that was started in the background ignores SIGINT."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler


@pytest.fixture(autouse=True)
def _seed_torch():
    """A module that a test builds has the same weights, whichever tests ran before."""
    torch.default_generator.manual_seed(0)
