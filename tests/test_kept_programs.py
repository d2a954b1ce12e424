"""The compiled programs that `msljax detect` keeps from one process to the next."""

import dataclasses
import os
import subprocess
import sys

import pytest

import msljax

DETECT = """
import sys
from msljax.cli.main import main
assert main(sys.argv[1:]) == 0
print(*sorted({"flax", "optax", "orbax"} & sys.modules.keys()))
"""


@pytest.fixture
def detect(tables, tmp_path):
    """Gives the table that a new process writes, and whether it had to load the model."""

    def detect(folder):
        words = "detect", tables / "test.csv", f"--model={folder}", "--output=a.csv", "--overwrite"
        ours = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
        done = subprocess.run(
            [sys.executable, "-c", DETECT, *words],
            cwd=tmp_path,
            env=ours | {"XDG_CACHE_HOME": str(tmp_path / "cache"), "HOME": str(tmp_path)},
            stdout=subprocess.PIPE,
            check=True,
        )
        return (tmp_path / "a.csv").read_text(), bool(done.stdout.strip())

    return detect


def test_a_second_run_loads_no_model_unless_something_changed(detect, model, tmp_path):
    msljax.save(model, folder := tmp_path / "model")
    table, has_loaded = detect(folder)
    assert has_loaded
    assert detect(folder) == (table, False)

    (kept,) = tmp_path.rglob("*.programs")
    assert kept.parent.parent.stat().st_mode & 0o077 == 0
    content = bytearray(kept.read_bytes())
    content[len(content) // 2] ^= 1
    kept.write_bytes(content)
    assert detect(folder) == (table, True)

    renamed = dataclasses.replace(model, landmark_names=("tip", "left", "right"))
    msljax.save(renamed, folder, overwrite=True)
    assert "landmark_tip_x" in detect(folder)[0]
