"""Run a check on every rank, so that a crash on one rank leaves none of the others waiting."""

from collections.abc import Callable

from speechpt.backend.ranks import Ranks
from speechpt.config.schema import Config
from speechpt.diagnostics.report import Result, failure


class _AnotherRankCrashed(Exception):
    pass


def barrier(ranks: Ranks) -> None:
    """Wait for the other ranks, and leave the check if one has crashed. A check calls this before ranks talk."""
    if ranks.anyone(False):
        raise _AnotherRankCrashed


def run_on_every_rank(check: Callable[[], Result], ranks: Ranks, config: Config) -> Result:
    """Return the first rank's failure, or the leader's result if no rank failed."""
    result = None
    try:
        result = check()
        barrier(ranks)
    except _AnotherRankCrashed:
        pass
    except Exception as error:
        result = failure(error, config)
        ranks.anyone(True)  # meets the others at their next barrier
    results = ranks.gather(result)
    for rank, theirs in enumerate(results):
        if theirs and not theirs.ok:
            return Result(False, f"rank {rank}: {theirs.detail}") if rank else theirs
    assert results[0]
    return results[0]
