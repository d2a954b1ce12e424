import os

import jax
import numpy as np
import pytest
from quick_settings import SETTINGS

import msljax
from msljax.cli.main import main
from msljax.workflows.demo import stored
from msljax.workflows.phantoms import phantoms

QUICK = SETTINGS["auto"]

# Most of the suite's time goes into compiling programs that run only briefly. XLA aborts on a flag
# that it no longer has, so newer versions keep their defaults. Your own XLA_FLAGS replace these.
QUICK_COMPILATION = (
    "--xla_backend_optimization_level=1",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_cpu_parallel_codegen_split_count=1",
    "--xla_cpu_use_fusion_emitters=false",
)
if jax.__version_info__ < (0, 12):
    os.environ.setdefault("XLA_FLAGS", " ".join(QUICK_COMPILATION))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests of the shared model go to one process, so that it is trained once."""
    for item in items:
        group = "model" if "model" in item.fixturenames else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session", autouse=True)
def compile_each_program_once(tmp_path_factory):
    """In all processes that run tests, and in those that tests start."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder = str(shared / "compiled")
    jax.config.update("jax_compilation_cache_max_size", 2**32)  # with a limit, JAX locks the folder
    os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = str(2**32)
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=[2, 3], ids=["2D", "3D"])
def dim(request):
    return request.param


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command in a scratch folder, and gives its exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def tables(tmp_path_factory):
    """A folder with PNG phantoms in train.csv and test.csv."""
    folder = tmp_path_factory.mktemp("phantoms")
    for seed, (part, count) in enumerate({"train": 80, "test": 12}.items()):
        made = enumerate(phantoms(count, seed=seed, max_turn_deg=40))
        cases = [stored(case, folder / f"{part}_{n:02}") for n, case in made]
        msljax.write_cases(cases, folder / f"{part}.csv")
    return folder


@pytest.fixture(scope="session")
def model(tables):
    with pytest.warns(UserWarning, match="8 held-out cases are too few to judge"):
        return msljax.train(tables / "train.csv", mirror="y", settings=QUICK)


@pytest.fixture(scope="session")
def model_folder(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "phantom.model"
    msljax.save(model, folder)
    return folder


@pytest.fixture
def loads_at_once(model, monkeypatch):
    """Loading has its own tests; the model in memory has its programs compiled already."""
    monkeypatch.setattr("msljax.workflows.cohort.run.model_in", lambda *_: model)
