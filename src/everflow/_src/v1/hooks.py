"""What a monitored session does around each run."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

import everflow as tf
from everflow._src.core import log
from everflow._src.core.exports import export
from everflow._src.protos import messages
from everflow._src.storage import files
from everflow._src.v1.default_graph import get_collection
from everflow._src.v1.keys import GraphKeys
from everflow._src.v1.summaries import FileWriterCache
from everflow._src.v1.training import get_global_step


@export("compat.v1.train.SessionRunArgs")
class SessionRunArgs(NamedTuple):
    """What a run fetches and feeds."""

    fetches: Any
    feed_dict: Any = None
    options: Any = None


@export("compat.v1.train.SessionRunValues")
class SessionRunValues(NamedTuple):
    """The values of what a hook asked for."""

    results: Any
    options: Any
    run_metadata: Any


@export("compat.v1.train.SessionRunContext")
class SessionRunContext:
    """The caller's arguments, the plain session, and a way to end the loop."""

    def __init__(self, original_args: SessionRunArgs, session: Any) -> None:
        self.original_args, self.session, self.stop_requested = original_args, session, False

    def request_stop(self) -> None:
        self.stop_requested = True


@export("compat.v1.train.SessionRunHook")
class SessionRunHook:
    """A subclass overrides the moments that it cares about."""

    def begin(self) -> None:
        """Called while the graph can still be added to."""

    def after_create_session(self, session: Any, coord: Any) -> None:
        """Called once the variables have their values."""

    def before_run(self, run_context: SessionRunContext) -> Any:
        """May give `SessionRunArgs` to add to the run."""

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        """Called with the values that `before_run` asked for."""

    def end(self, session: Any) -> None:
        """Called before the session closes, unless an error ends it."""


@export("compat.v1.train.SecondOrStepTimer")
class SecondOrStepTimer:
    """Is due at first, and then after so many seconds or so many steps."""

    def __init__(self, every_secs: float | None = None, every_steps: int | None = None) -> None:
        if (every_secs is None) == (every_steps is None):
            raise ValueError("Give either a number of seconds or a number of steps, and not both.")
        self._secs, self._steps = every_secs, every_steps or 0
        self.reset()

    def reset(self) -> None:
        self._last_step: int | None = None
        self._last_time = 0.0

    def last_triggered_step(self) -> int | None:
        return self._last_step

    def should_trigger_for_step(self, step: int) -> bool:
        if self._last_step is None or step == self._last_step:
            return self._last_step is None
        if self._secs is None:
            return bool(step >= self._last_step + self._steps)
        return time.monotonic() >= self._last_time + self._secs

    def update_last_triggered_step(self, step: int) -> tuple[Any, Any]:
        """The seconds and the steps since it was last due, or None twice."""
        last, now = self._last_step, time.monotonic()
        elapsed = (None, None) if last is None else (now - self._last_time, step - last)
        self._last_step, self._last_time = step, now
        return elapsed


class _OfSteps(SessionRunHook):
    def begin(self) -> None:
        self._global_step = get_global_step()
        if self._global_step is None:
            raise RuntimeError(f"Global step should be created to use {type(self).__name__}.")

    def _step(self, session: Any) -> int:
        return int(session.run(self._global_step))


@export("compat.v1.train.StopAtStepHook")
class StopAtStepHook(_OfSteps):
    """Ends the loop after `num_steps` more steps, or at `last_step`."""

    def __init__(self, num_steps: int | None = None, last_step: int | None = None) -> None:
        if (num_steps is None) == (last_step is None):
            raise ValueError("Exactly one of `num_steps` and `last_step` must be given.")
        self._num_steps, self._last_step = num_steps, last_step or 0

    def after_create_session(self, session: Any, coord: Any) -> None:
        if self._num_steps is not None:
            self._last_step, self._num_steps = self._step(session) + self._num_steps, None

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if self._step(run_context.session) >= self._last_step:
            run_context.request_stop()


@export("compat.v1.train.NanLossDuringTrainingError")
class NanLossDuringTrainingError(RuntimeError):
    """The loss is not a number."""


@export("compat.v1.train.NanTensorHook")
class NanTensorHook(SessionRunHook):
    """Fails, or only ends the loop, when the loss is not a number."""

    def __init__(self, loss_tensor: Any, fail_on_nan_loss: bool = True) -> None:
        self._loss, self._fails = loss_tensor, fail_on_nan_loss

    def before_run(self, run_context: SessionRunContext) -> Any:
        return SessionRunArgs(self._loss)

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if np.isnan(run_values.results):
            if self._fails:
                raise NanLossDuringTrainingError("NaN loss during training.")
            log.get_logger().warning("Model diverged with loss = NaN.")
            run_context.request_stop()


@export("compat.v1.train.LoggingTensorHook")
class LoggingTensorHook(SessionRunHook):
    """Logs tensors every so many runs or seconds, or at the end."""

    def __init__(
        self,
        tensors: Any,
        every_n_iter: int | None = None,
        every_n_secs: float | None = None,
        at_end: bool = False,
        formatter: Callable[[dict[Any, Any]], str] | None = None,
    ) -> None:
        is_only_at_end = at_end and every_n_iter is None and every_n_secs is None
        self._timer = None if is_only_at_end else SecondOrStepTimer(every_n_secs, every_n_iter)
        self._tensors = (
            dict(sorted(tensors.items()))
            if isinstance(tensors, Mapping)
            else {getattr(tensor, "name", tensor): tensor for tensor in tensors}
        )
        self._at_end, self._formatter, self._runs = at_end, formatter, 0

    def _log(self, values: dict[Any, Any]) -> None:
        plain = ", ".join(f"{tag} = {values[tag]}" for tag in self._tensors)
        log.get_logger().info("%s", self._formatter(values) if self._formatter else plain)

    def before_run(self, run_context: SessionRunContext) -> Any:
        is_due = self._timer is not None and self._timer.should_trigger_for_step(self._runs)
        return SessionRunArgs(self._tensors) if is_due else None

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if self._timer is not None and run_values.results is not None:
            self._timer.update_last_triggered_step(self._runs)
            self._log(run_values.results)
        self._runs += 1

    def end(self, session: Any) -> None:
        if self._at_end:
            self._log(session.run(self._tensors))


@export("compat.v1.train.FinalOpsHook")
class FinalOpsHook(SessionRunHook):
    """Runs tensors at the end, and keeps their values as `final_ops_values`."""

    def __init__(self, final_ops: Any, final_ops_feed_dict: Any = None) -> None:
        self._ops, self._feeds, self.final_ops_values = final_ops, final_ops_feed_dict, None

    def end(self, session: Any) -> None:
        if self._ops is not None:
            self.final_ops_values = session.run(self._ops, self._feeds)


@export("compat.v1.train.FeedFnHook")
class FeedFnHook(SessionRunHook):
    """Feeds each run the dict that a function gives."""

    def __init__(self, feed_fn: Callable[[], Any]) -> None:
        self.feed_fn = feed_fn

    def before_run(self, run_context: SessionRunContext) -> Any:
        return SessionRunArgs(None, self.feed_fn())


@export("compat.v1.train.CheckpointSaverListener")
class CheckpointSaverListener:
    """Is told of a `CheckpointSaverHook`'s saves."""

    def begin(self) -> None:
        """Called while the graph can still be added to."""

    def before_save(self, session: Any, global_step_value: int) -> None:
        """Called before each save."""

    def after_save(self, session: Any, global_step_value: int) -> Any:
        """Called after each save. A true result ends the loop."""

    def end(self, session: Any, global_step_value: int) -> None:
        """Called before the session closes."""


@export("compat.v1.train.CheckpointSaverHook")
class CheckpointSaverHook(_OfSteps):
    """Saves at the start, every so many seconds or steps, and at the end."""

    def __init__(
        self,
        checkpoint_dir: Any,
        save_secs: float | None = None,
        save_steps: int | None = None,
        saver: Any = None,
        checkpoint_basename: str = "model.ckpt",
        scaffold: Any = None,
        listeners: Any = None,
        save_graph_def: bool = True,
    ) -> None:
        if saver is not None and scaffold is not None:
            raise ValueError("You cannot provide both saver and scaffold.")
        self._folder, self._prefix = checkpoint_dir, files.join(checkpoint_dir, checkpoint_basename)
        self._timer, self._listeners = SecondOrStepTimer(save_secs, save_steps), listeners or []
        self._saver, self._scaffold, self._writes_graph = saver, scaffold, save_graph_def

    def begin(self) -> None:
        super().begin()
        for listener in self._listeners:
            listener.begin()

    def after_create_session(self, session: Any, coord: Any) -> None:
        self._saver = self._saver or (
            self._scaffold.saver if self._scaffold else get_collection(GraphKeys.SAVERS)[0]
        )
        if self._writes_graph:
            tf.io.write_graph(session.graph.as_graph_def(add_shapes=True), self._folder, "graph.pbtxt")
        self._save(session, self._step(session))

    def _save(self, session: Any, step: int) -> bool:
        self._timer.update_last_triggered_step(step)
        for listener in self._listeners:
            listener.before_save(session, step)
        self._saver.save(session, self._prefix, step, write_meta_graph=self._writes_graph)
        verdicts = [listener.after_save(session, step) for listener in self._listeners]
        return any(verdicts)

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        step = self._step(run_context.session)
        if self._timer.should_trigger_for_step(step) and self._save(run_context.session, step):
            run_context.request_stop()

    def end(self, session: Any) -> None:
        step = self._step(session)
        if step != self._timer.last_triggered_step():
            self._save(session, step)
        for listener in self._listeners:
            listener.end(session, step)


class _Writing(_OfSteps):
    def __init__(self, timer: SecondOrStepTimer, output_dir: Any, writer: Any) -> None:
        self._timer, self._folder, self._writer = timer, output_dir, writer

    def begin(self) -> None:
        super().begin()
        self._writer = self._writer or (FileWriterCache.get(self._folder) if self._folder else None)

    def end(self, session: Any) -> None:
        if self._writer is not None:
            self._writer.flush()


@export("compat.v1.train.SummarySaverHook")
class SummarySaverHook(_Writing):
    """Writes summaries every so many steps or seconds."""

    def __init__(
        self,
        save_steps: int | None = None,
        save_secs: float | None = None,
        output_dir: Any = None,
        summary_writer: Any = None,
        scaffold: Any = None,
        summary_op: Any = None,
    ) -> None:
        if (scaffold is None) == (summary_op is None):
            raise ValueError("Exactly one of scaffold or summary_op must be provided.")
        super().__init__(SecondOrStepTimer(save_secs, save_steps), output_dir, summary_writer)
        self._scaffold, self._summary_op = scaffold, summary_op

    def before_run(self, run_context: SessionRunContext) -> Any:
        self._next_step = self._step(run_context.session)
        summaries = self._summary_op if self._scaffold is None else self._scaffold.summary_op
        is_due = self._writer is not None and self._timer.should_trigger_for_step(self._next_step)
        return SessionRunArgs(tf.nest.flatten(summaries)) if is_due and summaries is not None else None

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        for summary in run_values.results or ():
            self._timer.update_last_triggered_step(self._next_step)
            self._writer.add_summary(summary, self._next_step)


@export("compat.v1.train.StepCounterHook")
class StepCounterHook(_Writing):
    """Logs, and writes as a summary, the steps taken in a second."""

    def __init__(
        self,
        every_n_steps: int | None = 100,
        every_n_secs: float | None = None,
        output_dir: Any = None,
        summary_writer: Any = None,
    ) -> None:
        super().__init__(SecondOrStepTimer(every_n_secs, every_n_steps), output_dir, summary_writer)

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        step = self._step(run_context.session)
        seconds, steps = (
            self._timer.update_last_triggered_step(step)
            if self._timer.should_trigger_for_step(step)
            else (0, 0)
        )
        if seconds:
            tag, rate = f"{self._global_step.op.name}/sec", steps / seconds
            log.get_logger().info("%s: %g", tag, rate)
            if self._writer is not None:
                self._writer.add_summary(messages.Summary(value=[{"tag": tag, "simple_value": rate}]), step)
