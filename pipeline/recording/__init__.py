"""Reading and replaying what `launch(record=...)` kept."""

from .comparison import Difference
from .reader import Call, Change, Drop, Message, Recording
from .rerun import Outcome, replay

__all__ = ["Call", "Change", "Difference", "Drop", "Message", "Outcome", "Recording", "replay"]
