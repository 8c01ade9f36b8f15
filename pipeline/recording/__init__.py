"""Reading and replaying what `launch(record=...)` kept."""

from .reader import Call, Change, Drop, Message, Recording
from .replaying.comparison import Difference
from .replaying.rerun import Outcome, replay

__all__ = ["Call", "Change", "Difference", "Drop", "Message", "Outcome", "Recording", "replay"]
