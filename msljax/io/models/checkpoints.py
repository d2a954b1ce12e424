"""The finished stages of a training run, so that an interrupted one can go on."""

import contextlib
import shutil
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from msljax.errors import InputError
from msljax.io.journal import Journal, journal_of, journal_path
from msljax.io.models.description import OwnCode, describe, rebuild
from msljax.io.models.folder import read_arrays, write_arrays
from msljax.io.models.interrupts import uninterrupted
from msljax.io.models.own_code import check_responses, responses
from msljax.stages import LocalStage, Stage


class Checkpoints:
    """Each stage is an Orbax checkpoint, which counts once the journal describes it."""

    def __init__(self, folder: Path, journal: Journal, dim: int, custom: OwnCode) -> None:
        self.folder, self._journal, self._dim, self._custom = folder, journal, dim, custom

    def finished(self, search: str) -> list[Any]:
        """The stages of the search of this name, as far as they were saved.

        Raises:
          InputError: one of them was trained with other code of the user's.
        """
        stages = []
        for number, entry in enumerate((self._journal["stages"] or {}).get(search, [])):
            arrays = read_arrays(self.folder / f"{search}-{number}")
            try:
                stages.append(rebuild(entry["form"], arrays, self._custom))
                if set(self._custom.get(stages[-1].name, ())) != set(entry["custom"]):
                    raise InputError(f"its {stages[-1].name} stage had other code of your own")
                check_responses(stages[-1], self._dim, entry["responses"])
            except InputError as error:
                raise InputError(f"the training cannot be resumed: {error}; {_RESTART}") from None
        return stages

    def add(self, search: str, stage: Stage | LocalStage) -> None:
        """Saves that search's next stage."""
        arrays: dict[str, np.ndarray] = {}
        searches = self._journal["stages"] or {}
        entries = searches.setdefault(search, [])
        path = self.folder / f"{search}-{len(entries)}"
        with uninterrupted():
            entry = {"form": describe(stage, arrays), "responses": responses(stage, self._dim)}
            entries.append(entry | {"custom": list(self._custom.get(stage.name, ()))})
            shutil.rmtree(path, ignore_errors=True)
            write_arrays(path, arrays)
            self._journal["stages"] = searches
            self._journal.commit()


_RESTART = "to start again, give `overwrite=True` without `resume=True`"


def checkpoint_folder(model: Path) -> Path:
    """Where the command line keeps a model's checkpoints until the model is saved."""
    return model.resolve().with_name(f".{model.resolve().name}.checkpoints")


@contextlib.contextmanager
def checkpoints_in(
    folder: Path,
    identity: Mapping[str, str],
    dim: int,
    custom: OwnCode,
    *,
    resume: bool,
    overwrite: bool,
) -> Iterator[Checkpoints]:
    """Goes on with the run in the folder, or starts one. No other run can use it meanwhile.

    The stages of an unfinished run are discarded only with `overwrite`, and even then not if they
    are the very stages that this run would train.

    Args:
      folder: holds nothing but checkpoints.
      identity: what must not change, under the words that a refusal uses.
      dim: of the model.
      custom: the recipe's own code.
      resume: go on, or refuse if the run was another.
      overwrite: allow another run's stages to be discarded.
    """
    run = folder / "training"
    if folder.exists() and any(folder.iterdir()) and not journal_path(run).exists():
        raise InputError(f"{folder} holds other files than checkpoints; name another folder")
    folder.mkdir(parents=True, exist_ok=True)
    with journal_of(run) as journal:
        count = sum(map(len, (journal["stages"] or {}).values()))
        if count and resume:
            journal.check(identity, "the training")
        elif count and not (overwrite or journal["is_finished"]):
            raise InputError(
                f"an interrupted training left {count} finished stages in {folder}; "
                f"go on with `resume=True`, or {_RESTART}"
            )
        elif count and journal["identity"] == identity and not custom:
            warnings.warn(f"the same training left {count} stages; going on", stacklevel=1)
        else:
            if resume:
                warnings.warn("there is nothing to resume; training from the start", stacklevel=1)
            journal.start(identity)
        journal.commit()
        for cache in folder.glob("msljax-grids-*"):  # left by a run that was killed
            shutil.rmtree(cache)
        yield Checkpoints(folder, journal, dim, custom)
        journal["is_finished"] = True
        journal.commit()
