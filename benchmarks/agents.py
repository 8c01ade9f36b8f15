"""Gated agents: their scores after a budget of CPU time, and the speed of their tasks.

    python benchmarks/agents.py train OUT junction-easy --cpu-minutes 2 --seeds 0 1 2 3 4
    python benchmarks/agents.py speed

Training runs on one thread. Seeds whose weights are in OUT already are not trained again.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import torch

from ranvier.apps.agents.task import Task
from ranvier.apps.agents.trials import Trials
from ranvier.apps.options import Launch
from ranvier.apps.stages import Stages
from ranvier.operators.agents import Channel, TeamWeights, evaluate
from ranvier.operators.agents.trainer import TeamTrainer
from ranvier.operators.budget import Budget
from ranvier.operators.torch_tools.devices import reuse_freed_memory
from ranvier.sources.agents import open_env, open_worlds
from ranvier.sources.agents.catalogue import BUILT_IN

FIRST_EPISODE = 1 << 40


def learn(task, seconds, seed):
    training, budget = task.training(), Budget(seconds, time.process_time)
    trainer = TeamTrainer(task.batch(training.copies), training.recipe, seed=seed)
    while (spent := budget.read()) < 1:
        progress = trainer.update(spent)
        if progress.updates % 250 == 0:
            print(progress, flush=True)
    print(f"seed {seed}: {trainer.updates} updates, {trainer.steps} steps", flush=True)
    return trainer.weights()


def judge(task, weights, options):
    tasks = task.batch(options.episodes)
    scores = {"gated": evaluate(weights, tasks, FIRST_EPISODE)}
    controls = {
        "muted": Channel(threshold=1),
        "open": Channel(threshold=0),
        "random_gate": Channel(chance=scores["gated"]["sent_share"]),
        "one_step_late": Channel(delay=1),
        "tenth_lost": Channel(loss=0.1),
    }
    for name, channel in controls.items():
        scores[name] = evaluate(weights, tasks, FIRST_EPISODE, channel)
    trials = Trials(task, weights, options.graph_episodes, 0, Stages(Launch(engine="inline")))
    graph = trials.through_graph("gated", Channel())
    batch = evaluate(weights, task.batch(options.graph_episodes), 0)
    scores["graph"] = graph
    scores["graph_equals_batch"] = all(
        np.isclose(graph[key], batch[key], rtol=1e-12) for key in ("reward", "sent_share")
    )
    return scores


def train(options):
    task = Task.read(options.task, [])
    torch.set_num_threads(1)
    reuse_freed_memory()
    options.out.mkdir(parents=True, exist_ok=True)
    for seed in options.seeds:
        path = options.out / f"{task.name}-{seed}.npz"
        if not path.exists():
            learn(task, 60 * options.cpu_minutes, seed).save(path)
        scores = judge(task, TeamWeights.load(path), options)
        path.with_suffix(".json").write_text(json.dumps(scores, indent=2))
        print(seed, json.dumps(scores), flush=True)


def steps_a_second(play_an_episode):
    play_an_episode(0)
    steps, began = 0, time.process_time()
    while (spent := time.process_time() - began) < 1:
        steps += play_an_episode(steps)
    return steps / spent


def speed_of_env(task):
    env, rng = open_env(task), np.random.default_rng(0)
    spaces = {agent: env.action_space(agent) for agent in env.possible_agents}
    actions = [{a: rng.integers(space.n) for a, space in spaces.items()} for _ in range(64)]

    def play_an_episode(seed):
        env.reset(seed=seed)
        steps = 0
        while env.agents:
            env.step(actions[(seed + steps) % len(actions)])
            steps += 1
        return steps

    return steps_a_second(play_an_episode)


def speed_of_batch(task, copies):
    tasks = open_worlds(task, copies)
    shape = tasks.steps, *tasks.present.shape
    actions = np.random.default_rng(0).integers(tasks.team.choices[0], size=shape)

    def play_an_episode(seed):
        tasks.reset(seed)
        for chosen in actions:
            tasks.step(chosen)
        return tasks.steps * copies

    return steps_a_second(play_an_episode)


def speed(_):
    """A step is one of one copy, all agents acting at random, with observations and resets."""
    peer = speed_of_env("mpe2.simple_spread_v4")
    print(f"mpe2.simple_spread_v4: {peer:,.0f} steps a second")
    for task in BUILT_IN:
        rates = {"PettingZoo API": speed_of_env(task)}
        rates |= {f"{copies} copies": speed_of_batch(task, copies) for copies in (32, 256)}
        print(task, *(f"{way}: {n:,.0f} ({n / peer:.0f}x)" for way, n in rates.items()), sep="; ")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    commands.add_parser("speed").set_defaults(run=speed)
    training = commands.add_parser("train")
    training.set_defaults(run=train)
    training.add_argument("out", type=Path)
    training.add_argument("task")
    training.add_argument("--cpu-minutes", type=float, required=True)
    training.add_argument("--seeds", type=int, nargs="+", default=[0])
    training.add_argument("--episodes", type=int, default=2000)
    training.add_argument("--graph-episodes", type=int, default=50)
    arguments = parser.parse_args()
    arguments.run(arguments)
