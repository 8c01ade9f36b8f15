"""Starting a Ray actor, calling it, reading its taps and ending it."""

import concurrent.futures
import contextlib
import functools
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from typing import Any, TypeVar, TypeVarTuple

import ray

from ...base.errors import NodeError
from ...model.plan import Edge, Plan
from ...runtime.inbox import Inbox
from ...runtime.reactor import Reactor
from ...runtime.tap import Tap
from ...transport.linked_worker import CONNECT_TIMEOUT, LinkedWorker, Network, opener, reach
from ...transport.receiver import Receiver
from ...transport.sender import OVERFULL
from ..handle import CLOSE_TIMEOUT, in_thread
from .actor import Actor
from .launcher_link import LAUNCHER_PATIENCE, LauncherEnd
from .memory_file import StoredValue
from .placement import Machine

T = TypeVar("T")
Ts = TypeVarTuple("Ts")
_CONCURRENT_CALLS = 32
_LAUNCHER = 0
"""Its number as a process. Workers count from 1."""
_TAP_POLL, _TAP_PATIENCE = 1.0, 30.0
_RemoteActor = functools.cache(lambda: ray.remote(Actor))


class ActorHandle:
    """The `Handle` of a worker that runs in a Ray actor."""

    def __init__(
        self, plan: Plan, process: int, machine: Machine, network: Network | None, *load: Any
    ) -> None:
        self.plan = plan
        self.process = process
        self.host = None if machine.is_here else machine.id
        self._far = None if machine.is_here else network
        self._tap_readers: list[Future[None]] = []
        self._pending: set[Future[Any]] = set()
        self._link: LauncherEnd | None = None
        self._is_gone = threading.Event()
        self._loaded: Future[Any] = Future()
        self._actor: Any = (
            _RemoteActor()
            .options(
                num_cpus=0,  # Ray would hold them for life and make further actors wait
                num_gpus=plan.placement.gpus or None,
                max_concurrency=_CONCURRENT_CALLS,
                label_selector={"ray.io/node-id": machine.id},
                lifetime="detached",
            )
            .remote(self._far)
        )
        in_thread("launcher-link", self._hold, (*load, network))

    def call(self, method: Callable[[LinkedWorker, *Ts], T], *arguments: *Ts) -> Future[T]:
        return self._track(Future(), self._actor.call, method.__name__, *arguments)

    def await_loading(self) -> None:
        if error := self._loaded.exception():
            cause = getattr(error, "cause", error)
            reason = f"its process did not start: {str(cause).strip() or type(cause).__name__}"
            raise NodeError(", ".join(self.plan.nodes), reason, str(error))

    def tap(self, edge: Edge, tap: Tap[Any]) -> None:
        number = self.call(LinkedWorker.add_tap, edge).result()
        if self._far:
            asked = self.call(LinkedWorker.offer, number, _LAUNCHER)
        else:
            asked = self.call(LinkedWorker.address)
        sock = reach(asked.result(), number, _LAUNCHER, self._far)
        self._tap_readers.append(in_thread("tap", self._read_tap, edge, sock, tap))
        if not edge.interval:  # a viewer may miss the start, and must not wait for a long handler
            self.call(LinkedWorker.await_links, {number: _LAUNCHER}, CONNECT_TIMEOUT).result()

    def fence(self) -> None:
        if self._link:
            self._link.dismiss()
            self._is_gone.wait(2 * LAUNCHER_PATIENCE)
        self._kill()

    def close(self) -> None:
        if self._loaded.done():
            concurrent.futures.wait(self._tap_readers, CLOSE_TIMEOUT)
            closing = self.call(LinkedWorker.close, CLOSE_TIMEOUT)
            concurrent.futures.wait([closing], 2 * CLOSE_TIMEOUT)
        self._kill()
        concurrent.futures.wait(self._tap_readers, _TAP_PATIENCE)  # for what is in their sockets

    def _kill(self) -> None:
        if ray.is_initialized():  # or it has died with its Ray, and this would start another
            ray.kill(self._actor)

    def _hold(self, load: tuple[Any, ...]) -> None:
        try:
            place = self._actor.link_address.remote().future().result(CONNECT_TIMEOUT)
            self._link = LauncherEnd(place, self._far)
            self._track(self._loaded, self._actor.load, *load)
            self._link.hold()
        except Exception as error:
            _fail(self._loaded, error)
        finally:
            # Ray can take a minute to notice a host that is cut off.
            self._is_gone.set()
            for future in self._pending.copy():
                _fail(future, ConnectionError("the process no longer answers"))

    def _track(self, future: Future[Any], method: Any, *arguments: Any) -> Future[Any]:
        self._pending.add(future)
        future.add_done_callback(self._pending.discard)
        if self._is_gone.is_set() or not ray.is_initialized():
            _fail(future, ConnectionError("the process no longer answers"))
        else:
            answer = method.remote(*arguments).future()
            answer.add_done_callback(functools.partial(_pass_on, future))
        return future

    def _read_tap(self, edge: Edge, sock: Any, tap: Tap[Any]) -> None:
        reactor, inbox, missed, breaks = Reactor(), Inbox(edge), 0, list[bool]()
        receiver = Receiver(inbox, opener(sock, reactor), lambda: breaks.append(True))
        try:
            while not (receiver.sync() or breaks or (self._far and self._is_gone.is_set())):
                reactor.poll(_TAP_POLL if self._far else math.inf)
                missed, before = inbox.counts.dropped + receiver.witnessed.dropped, missed
                tap._count_missed(missed - before)
                while stamp := inbox.peek():
                    tap._put(stamp, inbox.take())
            if inbox.sender_ended:  # otherwise the node's next process may carry on
                tap._end(is_overfull=OVERFULL in receiver.witnessed.reasons)
        finally:
            receiver.close()
            reactor.close()


def _pass_on(future: Future[Any], answer: Future[Any]) -> None:
    if error := answer.exception():
        _fail(future, error)
    elif isinstance(result := answer.result(), StoredValue):
        in_thread("read", result.read).add_done_callback(functools.partial(_pass_on, future))
    else:
        with contextlib.suppress(InvalidStateError):  # the link has told of a death
            future.set_result(result)


def _fail(future: Future[Any], error: BaseException) -> None:
    with contextlib.suppress(InvalidStateError):  # Ray and the link both told of a death
        future.set_exception(error)
