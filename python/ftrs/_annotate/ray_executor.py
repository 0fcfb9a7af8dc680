"""Distributes shards over a Ray cluster, whose nodes must all reach the same paths or URLs."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import ray

from ..ray import broadcast_model, open_broadcast_model
from .annotator import Annotator, Selection
from .executor import Job, ShardExecutor, ShardResult
from .predictors import Predictor
from .shards import Shard

# How many times a shard is restarted after its worker dies.
_MAX_RETRIES = 10


def _annotate_one_shard(
    shared: tuple[Job, Sequence[Predictor], Selection, int], shard: Shard, is_scoring: bool
) -> ShardResult:
    job, predictors, selection, thread_count = shared
    predictors = [replace(x, model=open_broadcast_model(x.model)) for x in predictors]
    executor = ShardExecutor(job, Annotator(predictors, selection), thread_count, lambda _: None)
    (result,) = executor.run([shard], is_scoring)
    return result


class RayExecutor:
    """Runs a task with `thread_count` threads for each shard."""

    def __init__(self, job: Job, annotator: Annotator, thread_count: int) -> None:
        self._job, self._annotator, self._thread_count = job, annotator, thread_count

    @cached_property
    def _shared(self) -> Any:
        # A model that two predictors use is stored once.
        models = {id(x.model): x.model for x in self._annotator.predictors}
        references = {key: broadcast_model(model) for key, model in models.items()}
        predictors = [replace(x, model=references[id(x.model)]) for x in self._annotator.predictors]
        return ray.put((self._job, predictors, self._annotator.selection, self._thread_count))

    def run(self, shards: list[Shard], is_scoring: bool) -> Generator[ShardResult]:
        """Yield each shard's result as it finishes."""
        options: dict[str, Any] = {"num_cpus": self._thread_count, "max_retries": _MAX_RETRIES}
        task: Any = ray.remote(**options)(_annotate_one_shard)
        pending = [task.remote(self._shared, shard, is_scoring) for shard in shards]
        try:
            while pending:
                (finished,), pending = ray.wait(pending)
                yield ray.get(finished)
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        finally:
            for reference in pending:
                ray.cancel(reference, force=True)
