from dataclasses import replace

import numpy as np
import pytest
from game_kit import Cue, decisions, make_step
from graph_kit import run_to_end

from ranvier.operators.representation import Policy, PolicyLearner
from ranvier.operators.representation.ppo import Rollout, advantages
from ranvier.pipeline import Graph, InputError, Queue
from ranvier.pipeline.testing import drive
from ranvier.sources.games import Environment


def scores_of(policy, steps, learner=None):
    graph = Graph()
    game = graph.add("game", Environment(Cue, copies=8, max_steps=steps))
    graph.add("policy", policy)
    graph.connect(game.steps, policy.steps)
    graph.feedback(policy.actions, game.actions)
    if learner:
        graph.connect(policy.decisions, graph.add("learner", learner).decisions)
        graph.feedback(learner.weights, policy.weights, Queue())
    _, tallies = run_to_end(graph, "inline", game.tally)
    return [score for tally in tallies for score in tally.finished.values()]


def test_a_policy_learns_from_reward_and_plays_as_well_from_its_file(tmp_path):
    learner = PolicyLearner(3, rollout=128, save=tmp_path / "p.npz")
    scores = scores_of(Policy(3, lag=2), 600, learner)
    assert np.mean(scores[:16]) < 5 < 8.5 < np.mean(scores[-16:])
    assert np.mean(scores_of(Policy(3, tmp_path / "p.npz"), 44)) > 8.5
    with pytest.raises(InputError, match="3 actions, not 4"), drive(Policy(4, tmp_path / "p.npz")):
        pass


def test_advantages_stop_at_an_end_and_at_a_gap():
    rewards = np.array([[0], [5], [1], [0], [1], [1]], np.float32)
    terminated = np.array([[0], [0], [1], [0], [0], [0]], bool)
    follows = np.array([[0], [1], [1], [0], [1], [0]], bool)
    values = np.full((6, 1), 2, np.float32)
    found = advantages(Rollout(None, None, None, rewards, terminated, follows), values)
    np.testing.assert_allclose(found[:, 0], [0.94 + 0.8 * 0.97 * -1, -1, 0, 0.94, 0], atol=1e-6)


def test_an_episode_that_is_cut_short_is_not_learned_as_ended():
    with drive(PolicyLearner(3)) as driver:
        for message in decisions(2, 1):
            decision = message["decisions"]
            ends = {"terminated": np.array([True, False]), "truncated": np.array([False, True])}
            step = replace(decision.step, first=np.ones(2, bool), **ends)
            driver.feed(decisions=replace(decision, step=step))
        row = driver.node._rows[-1]
    assert (row.terminated.tolist(), row.follows.tolist()) == ([True, False], [True, False])


@pytest.mark.parametrize(("applied", "updates"), [(1, 2), (0, 0)])
def test_an_action_that_was_not_applied_teaches_nothing(applied, updates):
    with drive(PolicyLearner(3, rollout=8)) as driver:
        for message in decisions(9, applied):
            driver.feed(**message)
        assert len(driver.take("weights")) == updates


def test_the_policy_is_told_the_action_in_force_and_no_change_across_a_gap():
    with drive(Policy(3)) as driver:
        for index in (0, 1, 3):
            driver.feed(steps=make_step(index, np.array([[index]]), actions=np.array([index % 3])))
        seen = [each.step.observations[0].tolist() for each in driver.take("decisions")]
        assert seen[1:] == [[1, 1, 0, 1, 0], [3, 0, 1, 0, 0]]
        with pytest.raises(InputError, match="FrameEncoder"):
            driver.feed(steps=make_step(4, np.zeros((1, 8, 8))))
