"""A finished run's scores. This is the only place that asks for the held-out domain's rows."""

from contextlib import suppress

from readout_kd.batches.feed import Feed
from readout_kd.batches.splits import Rows
from readout_kd.batches.store import ImageStore
from readout_kd.batches.stream import Arrays
from readout_kd.errors import Diverged, UserError
from readout_kd.methods.base import Method
from readout_kd.spec.settings import RunSpec
from readout_kd.train.evaluate import accuracy, predict
from readout_kd.train.loop import Checkpoint, Checkpoints
from readout_kd.util.progress import log


def scored_rows(store: ImageStore, spec: RunSpec) -> dict[str, Rows]:
    """Those of `val`, and of `test` and `oracle` if the run has any."""
    fold, most = spec.fold, spec.train.max_scored
    rows = {"val": store.validation_rows(fold, most)}
    if len(test := store.test_rows(fold)):
        rows["test"] = store.sample(test, most)
    if fold.held_out is not None and not most:
        with suppress(UserError):  # A domain may have no images to spare for it.
            rows["oracle"] = store.oracle_rows(fold)
    return rows


class Scorer:
    def __init__(self, spec: RunSpec, method: Method, feed: Feed) -> None:
        """Make it before training, which is then spared if there is nothing to test on."""
        self.spec, self.method, self.feed = spec, method, feed
        self.rows = scored_rows(feed.store, spec)
        self.splits = [split for split in self.rows if split != "oracle"]

    def kept_predictions(self, checkpoints: Checkpoints) -> dict[str, Arrays]:
        """By split. It leaves the method with the weights that are kept."""
        network, bf16 = self.method.network, self.method.network.bf16
        if self.spec.role == "student" and bf16 and not self.spec.train.max_scored:
            # So that its scores are those of the saved model, as plain timm will run it.
            network.bf16 = False
            checkpoints.kept.predictions.clear()
        found = self._predictions(checkpoints.kept, self.splits)
        network.bf16 = bf16
        return found

    def further_scores(self, checkpoints: Checkpoints) -> dict[str, float]:
        """The steady scores and the oracle's. Call it once the kept weights are saved."""
        if self.spec.train.max_scored:
            return {}
        wanted = {"steady": (checkpoints.steady, {split: split for split in self.splits})}
        if "oracle" in self.rows:
            wanted["oracle"] = (checkpoints.last, {"val": "oracle", "test": "test"})
        scores: dict[str, float] = {}
        for kind, (checkpoint, splits) in wanted.items():
            try:
                found = self._predictions(checkpoint, list(splits.values()))
            except Diverged as error:
                log.warning("This run has no %s score, since %s.", kind, error)
                continue
            scores |= {f"{kind}_{name}_acc": accuracy(found[own]) for name, own in splits.items()}
        return scores

    def _predictions(self, checkpoint: Checkpoint, splits: list[str]) -> dict[str, Arrays]:
        self.method.load_state_dict(checkpoint.weights)
        for split in splits:
            if split not in checkpoint.predictions:
                checkpoint.predictions[split] = predict(self.method, self.feed, self.rows[split])
        return {split: checkpoint.predictions[split] for split in splits}
