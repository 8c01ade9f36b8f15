"""ST-DIM on a microscope's frames: the learner that plays Atari takes any size and bit depth.

    python examples/microscope_features.py movie.tif --fps 30

The movie is played like a camera that cannot wait. Any source of frames can take its place.
"""

import argparse

from ranvier.operators.representation import EncoderLearner, FrameEncoder
from ranvier.pipeline import Graph, launch
from ranvier.sources import Movie


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("movie")
    parser.add_argument("--fps", type=float, default=30)
    parser.add_argument("--save", default="encoder.npz")
    parser.add_argument("--engine", default="ray")
    options = parser.parse_args()

    graph = Graph()
    scope = graph.add("scope", Movie(options.movie, fps=options.fps, pace=True))
    learner = graph.add("learner", EncoderLearner(save=options.save))
    encoder = graph.add("encoder", FrameEncoder())
    graph.connect(scope.frames, learner.frames)
    graph.connect(scope.frames, encoder.frames)
    graph.feedback(learner.weights, encoder.weights)
    graph.tap(learner.progress)
    graph.tap(encoder.features, size=1)

    with launch(graph, engine=options.engine) as run:
        for progress in run.tap(learner.progress):
            bounds = {term: round(nats, 2) for term, nats in progress.information.items()}
            print(f"frame {progress.frames}, update {progress.updates}: information {bounds}")
        run.wait()
    last = run.tap(encoder.features).get()
    print(f"frame {last.index} became {last.values.size} features, after {last.updates} updates")
    for name, edge in run.stats().edges.items():
        print(f"{name}: {edge.delivered} delivered, {edge.dropped} dropped")


if __name__ == "__main__":
    main()
