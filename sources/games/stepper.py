"""Any Gymnasium environment, single or vectorised, as one endless series of steps."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from numpy.typing import NDArray

from ranvier.pipeline import InputError, Step, notice

from .atari import AtariGame

Recipe = str | Callable[[], Any]
_ATARI = "Atari/"


class Stepper:
    """Steps environments, and starts a new episode wherever one ends, in any autoreset mode."""

    step: Step
    """The newest step."""

    def __init__(
        self, recipe: Recipe, copies: int = 1, seed: int = 0, render: bool = False
    ) -> None:
        self.envs = _vectorise(recipe, copies, render)
        if "autoreset_mode" not in self.envs.metadata:
            notice(
                "The environment's metadata has no autoreset_mode. It is taken to reset on the "
                "step after an episode's end."
            )
        self._mode = AutoresetMode(self.envs.metadata.get("autoreset_mode", "NextStep"))
        self._seed = seed
        try:
            self._start(0)
        except BaseException:  # the caller never gets them to close
            self.envs.close()
            raise

    def advance(self, actions: Any) -> Step:
        """Apply one action for each copy."""
        last, ended = self.step, self.step.terminated | self.step.truncated
        actions = self._checked(actions)
        observations, rewards, terminated, truncated, info = self.envs.step(actions)
        first = ended if self._mode is AutoresetMode.NEXT_STEP else terminated | truncated
        final = None
        if self._mode is AutoresetMode.DISABLED and first.any():
            # As under SAME_STEP, so that the next action answers the new episode's observation.
            ending = copy.deepcopy((observations, terminated, truncated))
            observations, opening = self.envs.reset(options={"reset_mask": first.copy()})
            final, terminated, truncated = ending
            info = _with_rows(_numeric(info), _numeric(opening), first) | {"final_info": info}
        elif self._mode is AutoresetMode.SAME_STEP and first.any() and "final_obs" in info:
            final = self._final_batch(observations, info.pop("final_obs"), first)
        self.step = Step(
            last.index + 1,
            observations,
            actions,
            np.asarray(rewards, np.float32),
            first,
            terminated,
            truncated,
            _numeric(info),
            final,
        )
        return self.step

    def snapshot(self) -> Any:
        return self.step, [env.snapshot() for env in self._resumable()]

    def restore(self, state: Any) -> bool:
        """False if the environment cannot save its state, so that new episodes have begun."""
        step, states = state
        if not states:
            notice("The environment cannot save its state, so its episodes begin anew.")
            self._start(step.index + 1)
            return False
        for env, saved in zip(self._resumable(), states, strict=True):
            env.restore(saved)
        self.step = step
        # Gymnasium has no public way to say which copies its next step must reset.
        self.envs._autoreset_envs = step.terminated | step.truncated  # type: ignore[attr-defined]
        return True

    def _start(self, index: int) -> None:
        count = self.envs.num_envs
        observations, info = self.envs.reset(seed=(self._seed + index) * count)
        no, rewards = np.zeros(count, bool), np.zeros(count, np.float32)
        self.step = Step(index, observations, None, rewards, ~no, no, no, _numeric(info))

    def _final_batch(self, observations: Any, finals: Any, ended: NDArray[np.bool_]) -> Any:
        space = self.envs.single_observation_space
        rows = enumerate(iterate(self.envs.observation_space, observations))
        chosen = [finals[number] if ended[number] else row for number, row in rows]
        batch: Any = create_empty_array(space, len(chosen))
        return concatenate(space, chosen, batch)

    def _resumable(self) -> list[Any]:
        is_plain = type(self.envs) is SyncVectorEnv and self._mode is AutoresetMode.NEXT_STEP
        envs = getattr(self.envs, "envs", []) if is_plain else []
        return envs if all(hasattr(env, "snapshot") for env in envs) else []

    def _checked(self, actions: Any) -> Any:
        space, single = self.envs.action_space, self.envs.single_action_space
        if space.shape is None:  # a composite space, whose environment is the better judge
            return actions
        batch = np.array(actions)
        if self.envs.num_envs == 1 and batch.shape == single.shape:
            batch = batch[None]
        is_discrete = isinstance(single, gymnasium.spaces.Discrete)
        if batch.shape != space.shape or (is_discrete and batch not in space):
            raise InputError(
                f"the environment takes {self.envs.num_envs} of {single} a step, "
                f"not {actions!r:.80}"
            )
        return batch


def _vectorise(recipe: Recipe, copies: int, render: bool) -> VectorEnv[Any, Any, Any]:
    make = functools.partial(_make, recipe, render) if isinstance(recipe, str) else recipe
    made = make()
    if isinstance(made, gymnasium.Env):
        return SyncVectorEnv([lambda: made, *[make] * (copies - 1)])
    if not isinstance(made, VectorEnv):
        raise InputError(f"env must return a Gymnasium Env or VectorEnv, not {made!r:.80}")
    if copies != 1:
        made.close()
        raise InputError(f"env returns {made.num_envs} copies already; leave copies at 1")
    return made


def _make(name: str, render: bool) -> gymnasium.Env[Any, Any]:
    if name.startswith(_ATARI):
        return AtariGame(name.removeprefix(_ATARI))
    try:
        return gymnasium.make(name, render_mode="rgb_array") if render else gymnasium.make(name)
    except gymnasium.error.Error as error:
        raise InputError(f"Gymnasium cannot make {name!r}: {error}") from None


def _with_rows(
    info: dict[str, Any], new: dict[str, Any], rows: NDArray[np.bool_]
) -> dict[str, Any]:
    """A copy of `info` with these rows from `new`."""
    merged = info | new
    for key in info.keys() & new.keys():
        if isinstance(info[key], dict):
            merged[key] = _with_rows(info[key], new[key], rows)
        else:
            merged[key] = np.where(rows, new[key].T, info[key].T).T
    return merged


def _numeric(info: dict[str, Any]) -> dict[str, Any]:
    """Without the objects that cannot travel, and the masks that Gymnasium adds."""
    return {
        key: _numeric(value) if isinstance(value, dict) else value
        for key, value in info.items()
        if isinstance(value, dict)
        or (isinstance(value, np.ndarray) and not value.dtype.hasobject and str(key)[:1] != "_")
    }
