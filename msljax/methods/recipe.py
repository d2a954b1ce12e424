"""What a method has to provide."""

from collections.abc import Generator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import jax

from msljax.imaging import GridPlan
from msljax.methods.detector import Detector
from msljax.methods.survey import Survey
from msljax.stages import Evaluator, Shards, Stage


class Progress(NamedTuple):
    """What is being done.

    Attributes:
      task: in a few words.
      done: the share of the work.
      evaluator: in training, the one that is being learned, as it stands.
      items: how many images the work is, if it goes image by image.
      finished: a stage whose training has just ended, to be checkpointed.
    """

    task: str
    done: float
    evaluator: Evaluator | None = None
    items: int = 0
    finished: Stage | None = None


class Recipe(Protocol):
    """A method: which stages there are and how to train them.

    Settings are the recipe's own frozen dataclass; see `msljax.methods.settings`.
    """

    @property
    def name(self) -> str:
        """Recorded in the model."""

    @property
    def custom(self) -> Mapping[str, Mapping[str, Any]]:
        """The user's own code by stage name and field, which a saved model cannot hold."""

    def defaults(self, survey: Survey) -> Any:
        """The settings before the user's overrides."""

    def grid_plan(self, survey: Survey, settings: Any) -> GridPlan:
        """How images become working grids."""

    def fit(
        self,
        key: jax.Array,
        survey: Survey,
        settings: Any,
        data: Shards,
        finished: Sequence[Stage] = (),
    ) -> Generator[Progress, None, Detector]:
        """Trains, yielding after each chunk of work. `data` holds plain grids, never rasters.

        `finished` are the stages that an interrupted run reported, which need no training again.
        """
