from peers.results import Attempt, Limit, Row


def timed(side, seconds, error=0.002, variant="plain"):
    return Attempt(side, variant, side == "inferop", error, screened=seconds, rounds=[seconds])


def row(*attempts, goal=2, limit=None, name="linear.m1", threads=2):
    return Row(name, threads, goal, 0.03, attempts=list(attempts), limit=limit and Limit(*limit))
