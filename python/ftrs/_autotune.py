"""Searches for the options with the best validation score, within a time limit."""

import math
import random
import re
from time import monotonic
from typing import Any

from . import _core
from ._input.labels import encode_label
from ._input.stream import BufferedSource
from ._label_ids import require_label_id
from ._messages import write_stderr
from ._meter import (
    Meter,
    compute_metrics,
    compute_micro_average,
    count_predictions,
    get_label_counts,
)
from ._model import Model
from ._options import SUPERVISED_DEFAULTS, Options
from ._progress import StatusLine
from .errors import AutotuneError, DataError, DivergenceError, OptionError

Trial = dict[str, Any]

_SEARCHED_OPTIONS = (
    *("lr", "epoch", "dim", "word_ngrams", "minn", "maxn"),
    *("bucket", "min_count", "loss"),
)
# Later trials reuse these from the first, so that the recipe cross-validates only once.
_REUSED_OPTIONS = ("recipe", "lr", "label_noise", "minn", "maxn", "word_ngrams")
# After half of its epochs, a trial needs this fraction of the best trial's score at that point.
_MIN_HALFWAY_SCORE_RATIO = 0.93
# The search space counts as exhausted after this many consecutive duplicate proposals.
_MAX_DUPLICATE_PROPOSALS = 200

_MIN_CUTOFF = 32
_HEADER_AND_APPENDIX_BYTES = 2500


class _Timeout(Exception):
    pass


class Metric:
    """One of fastText's metrics: f1, precisionAtRecall:X or recallAtPrecision:X, each [:LABEL]."""

    def __init__(self, name: str, k: int, prefix: str) -> None:
        pattern = r"(?:f1|(precisionAtRecall|recallAtPrecision):(\d+\.?\d*))(?::(.+))?"
        match = re.fullmatch(pattern, str(name))
        if not match or float(match[2] or 0) > 100:
            raise OptionError(
                f"Unknown metric {name!r}; use f1, precisionAtRecall:X or recallAtPrecision:X "
                "with X in percent, each optionally followed by :LABEL"
            )
        if k == 0:
            raise OptionError("autotune_predictions needs to be 1 or higher, or -1 for all")
        self._curve, self._level, self._k = match[1], float(match[2] or 0) / 100, k
        self.label = encode_label(match[3], prefix) if match[3] else None

    def compute_score(self, model: _core.Model, validation: BufferedSource, thread: int) -> float:
        """Return the score of `model`. An undefined score, as for an unpredicted label, is 0."""
        if model.options()["regression"]:
            scores = _core.compute_validation_scores(model, validation.open_streams(), thread)
            return 1 / (1 + scores["error"])
        detail = "scores" if self._curve else "counts"
        counts = count_predictions(model, validation.open_streams(), self._k, 0.0, thread, detail)
        if counts["example_count"] == 0:
            raise DataError("no line of the validation data has a label of the training data")
        if self._curve == "precisionAtRecall":
            return Meter(model, counts).precision_at_recall(self._level, self.label)
        if self._curve == "recallAtPrecision":
            return Meter(model, counts).recall_at_precision(self._level, self.label)
        if self.label is None:
            return compute_micro_average(counts)["f1score"]
        gold, predicted, correct = get_label_counts(counts)[require_label_id(model, self.label)]
        return compute_metrics(gold, predicted, correct, undefined=0.0)["f1score"]


def _parse_size(size: Any) -> int | None:
    if size == "":
        return None
    match = re.fullmatch(r"(\d+)([kmg]?)", str(size).lower())
    if not match:
        raise OptionError(
            f"autotune_model_size must be bytes, such as 500000 or '2M', not {size!r}"
        )
    return int(match[1]) * int(1000 ** " kmg".index(match[2] or " "))


def _get_file_size(model: _core.Model) -> int:
    chunk_sizes: list[int] = []
    model.write("model", 1, lambda chunk: chunk_sizes.append(len(chunk)))
    return sum(chunk_sizes)


class Autotuner:
    """A random local search from the recipe's options. Its time limit starts at construction."""

    _corpus: _core.Corpus
    _label_weights: dict[bytes, float] | None

    def __init__(
        self,
        settings: Options,
        validation: BufferedSource,
        given: Options,
        start: _core.Model | _core.WordVectors | None,
    ) -> None:
        self._duration = settings["autotune_duration"]
        self._deadline = monotonic() + self._duration
        prefix, self._verbose = ((SUPERVISED_DEFAULTS | given)[x] for x in ("label", "verbose"))
        self._metric = Metric(settings["autotune_metric"], settings["autotune_predictions"], prefix)
        self._size_limit = _parse_size(settings["autotune_model_size"])
        self._validation, self._given, self._start = validation, given, start
        # An initial model's rows cannot be shortened, and the recipe extends them for new labels.
        self._fixed_names = {*given, *(["dim"] if isinstance(start, _core.Model) else [])}
        self._rng = random.Random(given.get("seed", 0))
        self._status_line = StatusLine(self._verbose >= 2)
        self._trials: list[Trial] = []
        self._best_model: Model | None = None
        self._best_trial: Trial = {"score": -math.inf, "halfway": 0.0}
        self._best_overrides: Options = {}

    def find_best_model(
        self, corpus: _core.Corpus, label_weights: dict[bytes, float] | None
    ) -> Model:
        """Run trials until the deadline or Ctrl-C, and return the best trial's model."""
        self._corpus, self._label_weights = corpus, label_weights
        label = self._metric.label
        if label is not None and label.encode() not in corpus.get_label_counts():
            raise OptionError(f"the metric's label {label!r} is not a label of the training data")
        with self._status_line:
            try:
                self._run_trials()
            except _Timeout:
                pass
            except KeyboardInterrupt:
                if self._best_model is None:
                    raise
            if self._verbose >= 1:
                self._draw_progress()
        if (model := self._best_model) is None:
            raise self._create_error()
        model.trials, model._label_weights = self._trials, label_weights
        model._thread = self._given.get("thread", 0)
        if self._verbose >= 1:
            write_stderr(f"Best options: {self._best_trial['options']}")
        return model

    def _create_error(self) -> Exception:
        outcomes = {trial["outcome"] for trial in self._trials}
        if "too large" in outcomes:
            return AutotuneError(
                "Couldn't fulfil model size constraint: please increase `autotune-modelsize`."
            )
        if outcomes == {"diverged"}:
            return DivergenceError("Encountered NaN. Every trial diverged; lower lr.")
        return AutotuneError(
            "Didn't have enough time to train once: please increase `autotune-duration`."
        )

    def _run_trials(self) -> None:
        overrides: Options = {}
        reused: Options = {}
        seen, duplicate_count = set(), 0
        while duplicate_count < _MAX_DUPLICATE_PROPOSALS:
            self._check_deadline()
            options = self._corpus.choose_options(reused | self._given | overrides, self._start)
            reused = reused or {name: options[name] for name in _REUSED_OPTIONS}
            key = tuple(options[name] for name in _SEARCHED_OPTIONS)
            duplicate_count = duplicate_count + 1 if key in seen else 0
            if key not in seen:
                seen.add(key)
                self._run_trial(options, overrides)
            if self._best_model is not None:
                options, overrides = self._best_model.options, self._best_overrides
            overrides = self._propose_overrides(options, overrides)

    def _propose_overrides(self, options: Options, overrides: Options) -> Options:
        """Return `overrides` with up to three random perturbations of `options` added."""
        rng, dim = self._rng, options["dim"]

        def perturb(value: float, log2_std: float, minimum: float, maximum: float) -> float:
            return float(min(max(value * 2 ** rng.gauss(0, log2_std), minimum), maximum))

        if (
            self._best_model is None
            and self._trials[-1]["outcome"] == "too large"
            and dim > 2
            and "dim" not in self._fixed_names
        ):
            return overrides | {"dim": dim // 2}
        minn, maxn = rng.choice([(0, 0), (1, 2), (1, 3), (2, 4), (3, 5), (3, 6), (4, 5)])
        moves: list[Options] = [
            {"lr": float(f"{perturb(options['lr'], 1, 0.01, 100):.3g}")},
            {"epoch": round(perturb(options["epoch"], 1, 1, 200))},
            {"dim": round(perturb(dim, 1, 2, 1000))},
            {"min_count": rng.choice([1, 2, 3])},
            {"loss": rng.choice(["softmax", "ova"])},
        ]
        if self._given.get("bucket") != 0:
            moves += [
                {"word_ngrams": rng.randint(1, 4)},
                {"minn": minn, "maxn": maxn},
                {"bucket": round(perturb(options["bucket"] or 500_000, 1.5, 1e4, 1e7))},
            ]
        allowed = [move for move in moves if self._fixed_names.isdisjoint(move)]
        for move in rng.sample(allowed, min(rng.choice([1, 2, 2, 3]), len(allowed))):
            overrides = overrides | move
        return overrides

    def _run_trial(self, options: Options, overrides: Options) -> None:
        trial: Trial = {"options": {name: options[name] for name in _SEARCHED_OPTIONS}}
        start_time, model = monotonic(), None
        try:
            model = self._train_model(options, trial)
        except DivergenceError:
            trial["outcome"] = "diverged"
        except MemoryError, DataError:
            if not self._trials:
                raise
            trial["outcome"] = "failed"
        trial["seconds"] = monotonic() - start_time
        self._trials.append({"score": None} | trial)
        if model is not None:
            self._best_model, self._best_trial, self._best_overrides = model, trial, overrides
        if self._verbose > 2:
            write_stderr(f"\rTrial {len(self._trials)}: {trial}")
        if self._status_line.is_due():
            self._draw_progress()

    def _train_model(self, options: Options, trial: Trial) -> Model | None:
        """Record the outcome in `trial`, and return its model if it is the best so far."""
        thread, epoch_count, trial["halfway"] = options["thread"], options["epoch"], 0.0
        trainer = self._create_trainer(options | {"verbose": 0}, self._start)
        for epoch in range(1, epoch_count + 1):
            start_time = monotonic()
            self._run_epoch(trainer)
            now = monotonic()
            end_time = now + (now - start_time) * (epoch_count - epoch)
            if self._best_model is not None and end_time > self._deadline:
                trial["outcome"] = "too slow"
                return None
            if epoch == epoch_count // 2 and epoch_count >= 4:
                snapshot = trainer.snapshot(skip_cross_validation=True)
                trial["halfway"] = self._metric.compute_score(snapshot, self._validation, thread)
                if trial["halfway"] < _MIN_HALFWAY_SCORE_RATIO * self._best_trial["halfway"]:
                    trial["outcome"] = "dropped"
                    return None
        # On a small corpus, calibration takes longer than training, so it waits for a better score.
        if self._best_model is not None:
            snapshot = trainer.snapshot(skip_cross_validation=True)
            if self._evaluate_model(snapshot, options, trial) is None:
                return None
        calibrated, history = trainer.fit(self._check_deadline)
        if (native := self._evaluate_model(calibrated, options, trial)) is None:
            return None
        return Model._from_native(native, options | {"thread": trainer.thread_count}, history)

    def _create_trainer(
        self, options: Options, start: _core.Model | _core.WordVectors | None
    ) -> _core.Trainer:
        weights = self._label_weights
        return _core.Trainer(self._corpus, options, start, weights, consume_corpus=False)

    def _run_epoch(self, trainer: _core.Trainer) -> None:
        trainer.run_epoch(self._check_deadline)

    def _evaluate_model(
        self, model: _core.Model, options: Options, trial: Trial
    ) -> _core.Model | None:
        """Compress and score `model`, and return the result if it is the best so far."""
        thread, limit = options["thread"], self._size_limit
        compressed = model if limit is None else self._compress_model(model, limit, thread)
        if compressed is None:
            trial |= {"outcome": "too large", "score": None}
            return None
        score = self._metric.compute_score(compressed, self._validation, thread)
        trial |= {"outcome": "scored", "score": score}
        return compressed if score > self._best_trial["score"] else None

    def _compress_model(self, model: _core.Model, limit: int, thread: int) -> _core.Model | None:
        """Prune, fine-tune and quantize `model` to at most `limit` bytes, if that is possible."""
        label_count, row_count, dim = model.label_count, model.row_count, model.options()["dim"]
        codebook_bytes, code_bytes, qout = 1024 * (dim + 1), math.ceil(dim / 2), label_count > 512
        output_bytes = (
            codebook_bytes + label_count * (code_bytes + 1) if qout else 4 * label_count * dim
        )
        label_bytes = sum(len(label) + 10 for label in model.list_tokens(True, "replace"))
        fixed_bytes = _HEADER_AND_APPENDIX_BYTES + codebook_bytes + output_bytes + label_bytes
        # Each row also has a norm, and an entry in the dictionary or the bucket index.
        cutoff = min((limit - fixed_bytes) // (code_bytes + 12), row_count)
        while cutoff >= min(_MIN_CUTOFF, row_count):
            pruned = model
            if cutoff < row_count:
                pruned = model.prune(cutoff, thread)
                options = _core.get_retraining_options(pruned, {"verbose": 0})
                pruned, _ = self._create_trainer(options, pruned).fit(self._check_deadline)
            quantized = pruned.quantize({"dsub": 2, "qnorm": True, "qout": qout}, thread)
            if (size := _get_file_size(quantized)) <= limit:
                return quantized
            ratio = (limit - fixed_bytes) / (size - fixed_bytes)
            cutoff = min(int(0.98 * ratio * cutoff), cutoff - 1)
            self._check_deadline()
        return None

    def _check_deadline(self, *_progress: float) -> None:
        # The margin covers the step in progress, so that the whole call ends by the deadline.
        if monotonic() > self._deadline - min(0.03 * self._duration, 0.5):
            raise _Timeout

    def _draw_progress(self) -> None:
        remaining = max(self._deadline - monotonic(), 0)
        score = f"{self._best_trial['score']:9.6f}" if self._best_model else "  unknown"
        self._status_line.draw(
            f"Progress: {100 * (1 - remaining / self._duration):5.1f}% "
            f"Trials: {len(self._trials):4} Best score: {score} ETA: {remaining:.0f}s "
        )
