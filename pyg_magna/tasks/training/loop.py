"""Training one seed: epochs, early stopping, and when to save."""

import math
import time
from collections.abc import Callable
from copy import deepcopy

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

from pyg_magna.tasks.base import Metrics, Task
from pyg_magna.tasks.training import distributed, randomness
from pyg_magna.tasks.training.checkpoint import State
from pyg_magna.tasks.training.progress import progress_bar
from pyg_magna.tasks.training.restore import load_weights
from pyg_magna.tasks.training.step import backward_step, cosine_factor, make_optimizer

SAVE_SECONDS = 5.0  # The least time since the last checkpoint, for one at the end of an epoch,
SAVE_WITHIN_EPOCH_SECONDS = 120.0  # and for one within an epoch.
SAVE_RATIO = 50  # At an epoch's end, also this multiple of the time that writing one takes.

Save = Callable[[State], None]


def fit(
    task: Task, *, seed: int, state: State, save: Save | None, progress: bool
) -> torch.nn.Module:
    """Train on from ``state``, which is updated in place. Returns the best model by validation."""
    randomness.seed_from(seed)
    model = task.build_model()
    if state.test is None and state.recipe is None:  # A race has already trained its winner.
        Trainer(task, model, seed=seed, state=state, save=save).run(progress=progress)
    load_weights(model, state.best_model or {}).eval()
    if state.test is None:
        state.test = task.evaluate(model, "test")
        state.val = task.full_validation(model, state.val or {})
        if save is not None:
            save(state)
    return task.for_one_process(model)


def validation_score(task: Task, seed: int) -> float:
    """A fresh model's best mean over five validations in a row, which one lucky epoch cannot
    lift. The test split is never read."""
    randomness.seed_from(seed)
    state = State()
    Trainer(task, task.build_model(), seed=seed, state=state, save=None).run(progress=False)
    name = task.objective or task.metric
    scores = torch.tensor([entry[name] for entry in state.history], dtype=torch.double)
    return float(scores.unfold(0, min(5, len(scores)), 1).mean(1).max())


class Trainer:
    """Takes ``model`` from ``state`` to the end of training. Every rank runs it in step."""

    def __init__(
        self, task: Task, model: torch.nn.Module, *, seed: int, state: State, save: Save | None
    ) -> None:
        self.task, self.settings, self.model = task, task.settings, model
        self.seed, self.state, self.save = seed, state, save
        self.optimizer = make_optimizer(model, self.settings)
        # A finished seed of format 1 or 2 has only its best weights to go on from.
        if weights := state.model or state.best_model:
            load_weights(model, weights)
        if state.optimizer is not None:
            self.optimizer.load_state_dict(state.optimizer)
        replicated = distributed.world_size() > 1 and not task.sharded
        self.wrapped = DistributedDataParallel(model) if replicated else model
        state.hardware = _hardware(task.device)

        self.epoch_steps = math.ceil(task.num_items / task.batch_size)
        self.total_steps = self.settings.epochs * self.epoch_steps
        self.total_steps = min(self.total_steps, self.settings.max_steps or self.total_steps)
        self.epochs = math.ceil(self.total_steps / self.epoch_steps)

        now = time.perf_counter()
        self.started = now - state.seconds
        self.due_after_epoch, self.due_within_epoch = now, now + SAVE_WITHIN_EPOCH_SECONDS

    def run(self, *, progress: bool, name: str = "", rival: float = -math.inf) -> None:
        """Train to the end, or until there is no hope of beating the validation score ``rival``."""
        state, settings, metric = self.state, self.settings, self.task.metric
        self._restore_generators()  # If no epoch is left, testing draws from them next.
        done = min(state.epoch * self.epoch_steps + state.step, self.total_steps)
        with progress_bar(
            f"seed {self.seed} {name}".rstrip(),
            total=self.total_steps,
            done=done,
            unit="step",
            shown=progress,
        ) as bar:
            stopped = bool(state.history) and (self._has_stalled() or self._best_hope() < rival)
            while state.epoch < self.epochs and not stopped:
                loss = self._train_epoch(bar)
                if state.epoch % settings.eval_every == 0 or state.epoch == self.epochs:
                    score = self._validate(train_loss=loss)[metric]
                    bar.set_postfix_str(f"loss {loss:.3f}, val {metric} {score:.3f}", refresh=False)
                    stopped = self._has_stalled() or self._best_hope() < rival
                if not stopped and self._is_due(self.due_after_epoch):
                    self._save()
        state.seconds = time.perf_counter() - self.started
        state.model, state.optimizer, state.random = None, None, []
        if not self._has_stalled():  # More epochs would go on from here.
            state.model = deepcopy(self.model.state_dict())
            state.optimizer = self.optimizer.state_dict()

    def _train_epoch(self, bar: tqdm) -> float:
        """Take the steps that are left of the next epoch, and return its mean loss."""
        state, first_step = self.state, self.state.epoch * self.epoch_steps
        # All ranks draw the same batches, and then each its own dropout.
        randomness.seed_from(self.seed, state.epoch + 1)
        batches = torch.randperm(self.task.num_items).tensor_split(self.epoch_steps)
        batches = batches[: self.total_steps - first_step]
        randomness.seed_from(self.seed, state.epoch + 1, distributed.rank() + 1)
        if state.step > 0:
            self._restore_generators()
        self.task.epoch = state.epoch
        self.model.train()

        loss: Tensor | float = state.epoch_loss  # Reading it at each step would stall a GPU.
        for batch in batches[state.step :]:
            loss = loss + self._step(batch, number=first_step + state.step) / len(batches)
            state.step += 1
            bar.update()
            if self._is_due(self.due_within_epoch):
                self._record_loss(float(loss))
                self._save()
        self._record_loss(float(loss))
        state.epoch, state.step, state.epoch_loss = state.epoch + 1, 0, 0.0
        return float(loss)

    def _step(self, batch: Tensor, *, number: int) -> Tensor:
        if self.settings.cosine:
            for group in self.optimizer.param_groups:
                done = (number + 1) / (self.total_steps + 1)
                group["lr"] = self.settings.lr * cosine_factor(done)
        self.optimizer.zero_grad()
        loss = backward_step(self.task, self.wrapped, batch)
        self.optimizer.step()
        return loss

    def _record_loss(self, loss: float) -> None:
        self.state.epoch_loss = loss
        if not math.isfinite(loss):
            self._save()  # Keeps the best model so far. Resuming stops here again.
            raise FloatingPointError(
                f"the loss of seed {self.seed} became {loss} in epoch {self.state.epoch + 1}; "
                "lower 'lr', or look for extreme values in the data"
            )

    def _validate(self, *, train_loss: float) -> Metrics:
        state = self.state
        # The first rank's metrics count, so that all ranks stop together.
        val = distributed.from_first_rank(self.task.validate(self.model.eval()))
        state.history.append({"epoch": state.epoch, "train_loss": train_loss} | val)
        if state.val is None or self._merit(val) > self._merit(state.val):
            state.val, state.best_epoch = val, state.epoch
            state.best_model = {name: x.clone() for name, x in self.model.state_dict().items()}
        return val

    def _merit(self, metrics: Metrics) -> tuple[float, float]:
        return metrics[self.task.metric], -metrics.get("loss", 0.0)

    def _has_stalled(self) -> bool:
        """Whether neither the validation metric nor the loss has improved within ``patience``."""
        history = self.state.history
        best = max(history, key=lambda entry: entry[self.task.metric])["epoch"]
        if "loss" in history[0]:
            best = max(best, min(history, key=lambda entry: entry["loss"])["epoch"])
        return history[-1]["epoch"] - best >= (self.settings.patience or math.inf)

    def _best_hope(self) -> float:
        """The final score if the best one kept rising as fast as it has of late. Learning curves
        flatten, so this is generous. With no ``patience``, training never gives up."""
        history, metric = self.state.history, self.task.metric
        epoch, window = history[-1]["epoch"], (self.settings.patience or math.inf) / 2
        earlier = [entry[metric] for entry in history if entry["epoch"] <= epoch - window]
        if not earlier:
            return math.inf
        best = max(entry[metric] for entry in history)
        return best + (best - max(earlier)) / window * (self.epochs - epoch)

    def _is_due(self, deadline: float) -> bool:
        # All ranks take part in saving, so one clock decides.
        return self.save is not None and distributed.from_first_rank(
            time.perf_counter() >= deadline
        )

    def _save(self) -> None:
        if self.save is None:
            return
        state, began = self.state, time.perf_counter()
        state.seconds = began - self.started
        state.model, state.optimizer = self.model.state_dict(), self.optimizer.state_dict()
        state.random = distributed.from_every_rank(randomness.get_state(self.task.device))
        self.save(state)
        now = time.perf_counter()
        self.due_after_epoch = began + max(SAVE_SECONDS, SAVE_RATIO * (now - began))
        self.due_within_epoch = now + SAVE_WITHIN_EPOCH_SECONDS

    def _restore_generators(self) -> None:
        if distributed.rank() < len(self.state.random):  # The run may have had fewer ranks.
            randomness.set_state(self.task.device, self.state.random[distributed.rank()])


def _hardware(device: torch.device) -> dict[str, str | int]:
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "threads": torch.get_num_threads(),
        "ranks": distributed.world_size(),
    }
