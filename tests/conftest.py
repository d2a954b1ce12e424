import jax
import numpy as np
import pytest

import msljax
from msljax.workflows.demo import stored
from msljax.workflows.phantoms import phantoms

QUICK = {"effort": 0.05}  # enough to find a phantom


@pytest.fixture(scope="session", autouse=True)
def compile_each_program_once(tmp_path_factory):
    jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.mktemp("compiled")))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=[2, 3], ids=["2D", "3D"])
def dim(request):
    return request.param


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
    return msljax.train(tables / "train.csv", mirror="y", settings=QUICK)


@pytest.fixture(scope="session")
def model_folder(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "phantom.model"
    msljax.save(model, folder)
    return folder
