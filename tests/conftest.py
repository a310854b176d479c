import gc
import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from micrograd_bp.compiler import ledger
from micrograd_bp.training import inference

os.environ.setdefault("MPLBACKEND", "agg")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # for the workers, which fill the cores already

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def few_rows_compile_too(monkeypatch):
    """Or a test of `predict` on small data would compare the eager engine with itself."""
    monkeypatch.setattr(inference, "FEW_ROWS", 0)


@pytest.fixture(autouse=True)
def free_traces_take_no_time(monkeypatch):
    """Or a count of traces would depend on how busy the machine is."""
    monkeypatch.setattr(ledger, "_FREE_SECONDS", float("inf"))


@pytest.fixture
def as_loops(monkeypatch):
    """Lowering unrolls nothing, and gives products to the tiles or to BLAS, even in small cases."""
    from micrograd_bp.compiler.lowering import checkpoints, plans, products, unroller, unrolling
    from micrograd_bp.compiler.native import loop_machine

    for name in ("_STEPS_PER_SINK", "_STEPS_TO_START", "_TINY", "SHORT"):
        monkeypatch.setattr(unrolling, name, 0)
    for name in ("SHORT", "_MOST_EXPANDED"):
        monkeypatch.setattr(unroller, name, 0)
    monkeypatch.setattr(products, "_FEWEST_STEPS", 0)
    monkeypatch.setattr(products, "_SHORTEST_SIDE", 2)
    monkeypatch.setattr(products, "_FEWEST_FOR_BLAS", 25)
    monkeypatch.setattr(checkpoints, "_MOST_PASSES", 1)
    monkeypatch.setattr(plans, "_FEWEST_WITHIN", 4)
    loop_machine._compiled.cache_clear()
    yield
    loop_machine._compiled.cache_clear()


@pytest.fixture(params=["by cost", "as loops"])
def lowering(request):
    if request.param == "as loops":
        request.getfixturevalue("as_loops")
    return request.param


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="the page tests need Playwright")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("the page tests need chromium on the PATH")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        yield browser
        browser.close()


def pytest_collection_finish():
    """At its defaults, the cycle collector takes half of the time of a large eager graph."""
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_sessionfinish(session):
    """Tests that need a browser, PyTorch or Jupyter skip without them, but never in CI."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("MICROGRAD_BP_NO_SKIPS") and reporter.stats.get("skipped"):
        reporter.write_line("\nMICROGRAD_BP_NO_SKIPS is set, and a test was skipped", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
