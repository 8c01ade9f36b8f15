"""What the user and the rig know about frames before they are looked at."""

from typing import Literal

Hint = Literal["lit", "bad"]
"""A frame that a pulse of light may have reached, or one that is to be flagged."""
