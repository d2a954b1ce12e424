"""What a method has to provide."""

from collections.abc import Generator, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import jax

from msljax.imaging import GridPlan
from msljax.methods.fingerprint import Fingerprint
from msljax.model.detector import Detector
from msljax.progress import Progress
from msljax.stages import Shards, Stage


@runtime_checkable
class Recipe(Protocol):
    """A method: which stages there are and how to train them.

    Settings are the recipe's own frozen dataclass; see `msljax.methods.settings`.
    """

    @property
    def name(self) -> str:
        """The method's name, which is recorded in the model."""

    @property
    def custom(self) -> Mapping[str, Mapping[str, Any]]:
        """The user's own code by stage name and field, which a saved model cannot hold."""

    def defaults(self, fingerprint: Fingerprint) -> Any:
        """The settings before the user's overrides."""

    def grid_plan(self, fingerprint: Fingerprint, settings: Any) -> GridPlan:
        """How images become working grids."""

    def fit(
        self,
        key: jax.Array,
        fingerprint: Fingerprint,
        settings: Any,
        data: Shards,
        finished: Sequence[Stage] = (),
    ) -> Generator[Progress, None, Detector]:
        """Trains a detector, and yields the progress after each piece of work.

        `data` holds plain grids, even if the grid plan asks for rasters. `finished` holds the
        stages that an interrupted run has already trained. `msljax.stages.train_stages` handles
        both the order of the stages and resuming.
        """
