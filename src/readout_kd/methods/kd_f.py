"""Algorithm 1: the student with its readouts, and the forecaster, trained in turns."""

import torch
from torch import Tensor

from readout_kd.methods.base import NETWORK, Batch, Turn, bounded, descend, some_of
from readout_kd.methods.distillation import Distiller
from readout_kd.networks.forecaster import Forecaster, forecaster_loss
from readout_kd.networks.readouts import Readouts, readout_loss
from readout_kd.runtime import Tensors

FORECASTER = "forecaster"


class ForecastKD(Distiller):
    title = "KD+F"
    trains_on = "student"
    uses_stages = True
    step_cost = 1.4
    replayable = True

    class Options(Distiller.Options):
        student_steps: int = bounded(50, ge=1, le=1_000_000)
        forecaster_steps: int = bounded(50, ge=1, le=1_000_000)
        readout_lr: float = bounded(1e-3, gt=0)
        forecaster_lr: float = bounded(1e-3, gt=0)
        stages: tuple[int, ...] = some_of(1, 2, 3, 4)
        count_forecaster_steps: bool = False

    options: Options
    uses_uncertainty = True

    def weights(self, z: Tensor, batch: Batch) -> Tensor:
        """The teacher's share of each image's loss. Other weighting rules override this."""
        return z.sigmoid()

    def setup(self) -> None:
        options, classes = self.options, self.task.classes
        widths = self.network.tap_stages(options.stages)
        like = next(self.network.parameters())
        self.readouts = Readouts(widths, classes).to(like)
        self.forecaster = Forecaster(len(widths), classes, self.uses_uncertainty).to(like)
        super().setup()
        self.optimizer.add_param_group(
            {"params": self.readouts.parameters(), "lr": options.readout_lr, "weight_decay": 0}
        )
        self.forecaster_optimizer = self.adam(
            self.forecaster, lr=options.forecaster_lr, weight_decay=0
        )

    def turns(self, step: int) -> list[Turn]:
        t_s, t_f = self.options.student_steps, self.options.forecaster_steps
        if self.options.count_forecaster_steps:
            cycle, offset = divmod(step, t_s + t_f)
            if offset < t_s:
                return [Turn(NETWORK, cycle * t_s + offset)]
            return [Turn(FORECASTER, cycle * t_f + offset - t_s, "forecaster")]
        cycle, offset = divmod(step, t_s)
        positions = range(cycle * t_f, (cycle + 1) * t_f) if offset == t_s - 1 else ()
        return [Turn(NETWORK, step), *(Turn(FORECASTER, p, "forecaster") for p in positions)]

    def update(self, phase: str, batch: Batch) -> Tensors:
        return (
            self._update_forecaster(batch) if phase == FORECASTER else self._update_student(batch)
        )

    def _update_student(self, batch: Batch) -> Tensors:
        # With frozen statistics the training pass is also the eval-mode pass of lines 5 to 7.
        frozen = self.eval_pass(batch) if self.network.has_live_statistics else None
        outputs = self.network(batch.images)
        readouts = self.readouts(outputs.stages)
        with torch.no_grad():
            z = self.forecaster(readouts if frozen is None else self.readouts(frozen.stages))
            weights = self.weights(z, batch)
        student = self.student_loss(outputs, batch, weights)
        heads = readout_loss(readouts, batch.targets)
        # The stages are detached, so the two losses reach separate parameters.
        descend(self.optimizer, student + heads)
        return {"loss": student.detach(), "readout_loss": heads.detach(), "weight": weights}

    def _update_forecaster(self, batch: Batch) -> Tensors:
        outputs = self.eval_pass(batch)
        z = self.forecaster(self.readouts(outputs.stages).detach())
        loss = forecaster_loss(z, outputs.logits, batch.labels)
        return {"forecaster_loss": descend(self.forecaster_optimizer, loss)}

    def predict(self, images: Tensor) -> Tensors:
        outputs = self.network(images)
        readouts = self.readouts(outputs.stages)
        return {
            "logits": outputs.logits,
            "readouts": readouts.argmax(-1),
            "forecast": self.forecaster(readouts),
        }
