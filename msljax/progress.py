"""What long work reports as it goes."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from msljax.stages import Evaluator, Stage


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
    evaluator: "Evaluator | None" = None
    items: int = 0
    finished: "Stage | None" = None
