"""A side for `linear` whose variants have the faults that their names say."""

import os

from peers import inputs
from peers.interface import Runner


def variants(job):
    given = inputs.make(job.workload)

    def runner(spoil):
        def result():
            out = given["x"] @ given["weight"].values().T
            spoil(out)
            return {"out": out}

        return lambda: Runner(lambda calls: 1e-3 * calls, result)

    return {
        "right": runner(lambda out: None),
        "last token lost": runner(lambda out: out[-1].fill(0)),
        "one NaN": runner(lambda out: out[0, :1].fill(float("nan"))),
        "raises": runner(lambda out: out.reshape(7)),
        "exits": runner(lambda out: os._exit(3)),
    }
