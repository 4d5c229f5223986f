import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import hypothesis
import jax
import pytest
from support import NEWER_THAN_T4, Backend, always_off, gpu_or_skip

import jax_gatherops as go
from jax_gatherops._src.core import native

jax.config.update("jax_num_cpu_devices", 4)

# Most of the tests' time is XLA compiling the code around our kernels, which need not be fast here. Before
# jax 0.11, XLA also has an older generator of CPU code, which takes half as long.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0"
    + " --xla_cpu_use_fusion_emitters=false" * (jax.__version_info__ < (0, 11)),
)

_common = {"deadline": None, "database": None, "suppress_health_check": list(hypothesis.HealthCheck)}
hypothesis.settings.register_profile("quick", max_examples=25, derandomize=True, **_common)
hypothesis.settings.register_profile("medium", max_examples=250, **_common)
hypothesis.settings.register_profile("long", max_examples=2500, **_common)
hypothesis.settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--programs", type=int, help="how many whole programs to generate; by default one an op")
    parser.addoption("--like-t4", action="store_true", help="keep to a T4's shared memory, without clusters")
    parser.addoption("--without", metavar="PATH", action="append", default=[], help="turn off a CUDA path")


def pytest_configure(config):
    always_off.update(config.getoption("--without"), [NEWER_THAN_T4] * config.getoption("--like-t4"))
    if always_off:
        native.MODULES["cuda"].start_path_log(always_off)


def _use(name):
    device = gpu_or_skip() if name == "cuda" else jax.devices("cpu")[0]
    with jax.default_device(device):
        yield Backend(name, go.reference if name == "reference" else go)


@pytest.fixture(params=["cpu", "cuda", "reference"])
def backend(request):
    """The kernels of each platform, and the reference."""
    yield from _use(request.param)


@pytest.fixture(params=["cpu", "cuda"])
def kernels(request):
    yield from _use(request.param)


@pytest.fixture(params=["cuda"])
def cuda(request):
    yield from _use(request.param)


@pytest.fixture(params=["cpu", "reference"])
def ops(request):
    """For what does not depend on a kernel."""
    for backend in _use(request.param):
        yield backend.ops


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(autouse=True, scope="module")
def _bounded_caches():
    yield
    jax.clear_caches()
