"""What every learner and trainer shares: its file, its budget and its optimiser."""

import functools
import itertools

import numpy as np
import pytest
import torch
from game_kit import frame_messages, make_step

from ranvier.operators import learner_node
from ranvier.operators.agents import TeamLearner, TeamWeights
from ranvier.operators.budget import Budget
from ranvier.operators.representation import Decision, EncoderLearner, PolicyLearner
from ranvier.operators.torch_tools.optimiser import Optimiser
from ranvier.pipeline import Graph, InputError, NodeError, launch
from ranvier.pipeline.model.node import context_of
from ranvier.pipeline.testing import drive
from ranvier.sources.agents.tasks import Secret

STEPS = [make_step(n, np.eye(2, 5, dtype=np.float32), actions=np.ones(2, int)) for n in range(4)]
DECISIONS = [{"decisions": Decision(s, s.actions, np.full(2, -1, np.float32))} for s in STEPS]
SECRET = functools.partial(Secret, copies=4)
LEARNERS = {
    "encoder": (functools.partial(EncoderLearner, batch=2, train_every=1), frame_messages(5)),
    "policy": (functools.partial(PolicyLearner, 3, rollout=2), DECISIONS),
    "team": (functools.partial(TeamLearner, SECRET, updates=9), [{}] * 2),
}
every_learner = pytest.mark.parametrize(("make", "messages"), LEARNERS.values(), ids=LEARNERS)


def feed(driver, messages):
    for message in messages:
        driver.feed(**message) if message else driver.tick()


@every_learner
def test_a_learner_saves_as_it_goes_and_replaces_no_earlier_file(
    make, messages, tmp_path, monkeypatch
):
    monkeypatch.setattr(learner_node, "_SAVE_EVERY", -1)
    path = tmp_path / "weights.npz"
    with drive(make(save=path)) as driver:
        feed(driver, messages)
        assert path.exists()
    earlier = path.read_bytes()
    for start in (None, path):
        with pytest.raises(InputError, match="there already"), drive(make(start=start, save=path)):
            pytest.fail("it must refuse before it trains")
    with drive(make(start=path, save=tmp_path / "next.npz")) as driver:
        feed(driver, messages)
    assert earlier == path.read_bytes() != (tmp_path / "next.npz").read_bytes()


@every_learner
def test_a_learner_spares_a_file_that_appears_while_it_trains(make, messages, tmp_path):
    path = tmp_path / "weights.npz"
    with pytest.raises(InputError, match="there already"), drive(make(save=path)) as driver:
        feed(driver, messages)
        path.write_text("another run's")
    assert path.read_text() == "another run's"


def test_restarts_do_not_make_an_earlier_file_the_learners_own(tmp_path):
    (path := tmp_path / "team.npz").write_text("mine")
    graph = Graph()
    graph.add("learner", TeamLearner(SECRET, updates=1, save=path), restarts=2)
    with pytest.raises((InputError, NodeError), match="there already"):
        launch(graph, engine="inline").wait()
    assert path.read_text() == "mine"


class FailsOnce(TeamLearner):
    """Saves and then fails, in its first life."""

    def _save_if_due(self):
        if not self.save.exists():
            self._save()
            raise RuntimeError("out of order")


def test_a_restarted_learner_replaces_its_own_file(tmp_path):
    graph = Graph()
    graph.add("learner", FailsOnce(SECRET, updates=3, save=tmp_path / "t.npz"), restarts=1)
    with launch(graph, engine="inline") as run:
        run.wait()
    assert len(run.stats().nodes["learner"].faults) == 1
    assert TeamWeights.load(tmp_path / "t.npz").team == SECRET().team


class Overtaken(TeamLearner):
    """Another run saves under its name, after a first life that may fail before it has saved."""

    fails: bool = False

    def _save_if_due(self):
        if self.fails and not context_of(self).life:
            raise RuntimeError("out of order")
        if not self.save.exists():
            self.save.write_text("another run's")
        self._save()


@pytest.mark.parametrize("fails", [False, True])
def test_a_restart_gives_a_learner_no_right_to_another_runs_file(fails, tmp_path):
    graph = Graph()
    learner = Overtaken(SECRET, updates=3, save=tmp_path / "t.npz", fails=fails)
    graph.add("learner", learner, restarts=3)
    with pytest.raises(NodeError, match="there already"):
        launch(graph, engine="inline").wait()
    assert (tmp_path / "t.npz").read_bytes() == b"another run's"


@pytest.mark.parametrize("name", ["folder", "absent/t.npz", "file/t.npz"])
def test_a_learner_refuses_at_once_a_place_where_it_could_never_save(name, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    learner = TeamLearner(SECRET, updates=1, save=tmp_path / name)
    with pytest.raises(InputError, match="a folder that exists"), drive(learner):
        pytest.fail("it must refuse before it trains")


def test_a_restored_team_learner_has_only_the_rest_of_its_seconds():
    with drive(TeamLearner(SECRET, seconds=1000)) as driver:
        trained, _ = driver.node.snapshot()
        driver.node.restore((trained, 999.99999))
        driver.tick(3)
        assert driver.ended and len(driver.take("progress")) == 1


def test_a_budget_reports_mean_losses_until_it_is_spent():
    budget = Budget(5, itertools.count(100).__next__)
    losses = budget.train(lambda share: 10 * share, report_every=2, is_stopped=lambda: False)
    assert [(loss, budget.spent) for loss in losses] == [(1, 2), (5, 4), (8, 5)]


def test_a_stop_ends_training_with_a_report_of_its_last_step():
    shares = []
    budget = Budget(100, itertools.count().__next__)
    losses = budget.train(lambda share: shares.append(share) or 1.0, 50, lambda: len(shares) == 3)
    assert (list(losses), shares) == ([1.0], [0, 0.01, 0.02])


def test_a_loss_that_is_not_finite_leaves_the_weights_alone():
    layer = torch.nn.Linear(2, 2)
    before = layer.weight.clone()
    with pytest.raises(InputError, match="no longer finite"):
        Optimiser(layer, [layer.weight]).descend(layer(torch.full((2,), torch.nan)).sum(), 1, 1)
    assert torch.equal(layer.weight, before)


def test_a_policy_learner_that_heard_nothing_says_why_there_is_no_file(tmp_path):
    with (
        pytest.warns(match="p.npz was not written"),
        drive(PolicyLearner(3, save=tmp_path / "p.npz")),
    ):
        pass
    assert not list(tmp_path.iterdir())
