"""Where streams end: files and actuators."""

from .actuators.base import Actuator, Refusal
from .actuators.log import Outcome
from .actuators.micromanager import (
    MicroManagerDac,
    MicroManagerGalvo,
    MicroManagerShutter,
    MicroManagerStage,
)
from .actuators.serial_ttl import SerialTtl
from .actuators.zeromq import ZmqActuator
from .zeromq import ZmqSink

__all__ = [
    "Actuator",
    "MicroManagerDac",
    "MicroManagerGalvo",
    "MicroManagerShutter",
    "MicroManagerStage",
    "Outcome",
    "Refusal",
    "SerialTtl",
    "ZmqActuator",
    "ZmqSink",
]
