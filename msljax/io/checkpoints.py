"""The finished stages of a training run, so that an interrupted one can go on."""

import contextlib
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from msljax.errors import InputError
from msljax.io.description import describe, rebuild
from msljax.io.journal import Journal, journal_of, journal_path
from msljax.io.model_folder import read_arrays, write_arrays
from msljax.stages import Stage


class Checkpoints:
    """Each stage is an Orbax checkpoint, which counts once the journal describes it."""

    def __init__(self, folder: Path, journal: Journal) -> None:
        self.folder, self._journal = folder, journal

    def finished(self, search: str, custom: Mapping[str, Mapping[str, Any]]) -> list[Stage]:
        """The stages of the search of this name, as far as they were saved."""
        forms = enumerate(self._journal[search] or [])
        return [
            rebuild(form, read_arrays(self.folder / f"{search}-{n}"), custom) for n, form in forms
        ]

    def add(self, search: str, stage: Stage) -> None:
        """Saves that search's next stage."""
        arrays: dict[str, np.ndarray] = {}
        forms = [*(self._journal[search] or []), describe(stage, arrays)]
        shutil.rmtree(path := self.folder / f"{search}-{len(forms) - 1}", ignore_errors=True)
        write_arrays(path, arrays)
        self._journal[search] = forms
        self._journal.commit()


def checkpoint_folder(model: Path) -> Path:
    """Where the command line keeps a model's checkpoints until the model is saved."""
    return model.resolve().with_name(f".{model.resolve().name}.checkpoints")


@contextlib.contextmanager
def checkpoints_in(
    folder: Path, identity: Mapping[str, str], resume: bool
) -> Iterator[Checkpoints]:
    """Goes on with the run in the folder, or starts one. No other run can use it meanwhile.

    `identity` holds what must not change, under the words that a refusal uses.
    """
    run = folder / "training"
    if folder.exists() and any(folder.iterdir()) and not journal_path(run).exists():
        raise InputError(f"{folder} holds other files than checkpoints; name another folder")
    folder.mkdir(parents=True, exist_ok=True)
    with journal_of(run) as journal:
        if resume and journal["identity"]:
            journal.check(identity, "the training")
        else:
            journal.start(identity)
        journal.commit()
        for cache in folder.glob("msljax-grids-*"):  # left by a run that was killed
            shutil.rmtree(cache)
        yield Checkpoints(folder, journal)
