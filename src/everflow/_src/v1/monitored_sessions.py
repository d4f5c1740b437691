"""Sessions that restore or initialize their variables, start their queues, and call hooks."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, Self

import everflow as tf
from everflow._src.core import errors
from everflow._src.core.exports import export
from everflow._src.v1 import hooks as standard_hooks
from everflow._src.v1 import summaries, variables
from everflow._src.v1.coordinator import Coordinator
from everflow._src.v1.default_graph import get_collection_ref, get_default_graph
from everflow._src.v1.hooks import SessionRunArgs, SessionRunContext, SessionRunValues
from everflow._src.v1.keys import GraphKeys
from everflow._src.v1.queue_runners import start_queue_runners
from everflow._src.v1.saver import Saver
from everflow._src.v1.session import Session

_DEFAULT: Any = object()


@export("compat.v1.train.Scaffold")
class Scaffold:
    """The operations that get a model ready. `finalize` makes the usual ones for those not given."""

    def __init__(
        self,
        init_op: Any = None,
        init_feed_dict: Any = None,
        init_fn: Any = None,
        ready_op: Any = None,
        ready_for_local_init_op: Any = None,
        local_init_op: Any = None,
        summary_op: Any = None,
        saver: Any = None,
        copy_from_scaffold: Any = None,
        local_init_feed_dict: Any = None,
    ) -> None:
        self.init_op, self.init_feed_dict = init_op, init_feed_dict
        self.init_fn = init_fn and (lambda session: init_fn(self, session))
        self.ready_op, self.ready_for_local_init_op = ready_op, ready_for_local_init_op
        self.local_init_op, self.local_init_feed_dict = local_init_op, local_init_feed_dict
        self.summary_op, self.saver = summary_op, saver
        if copy_from_scaffold is not None:
            vars(self).update({k: getattr(copy_from_scaffold, k) for k, v in vars(self).items() if v is None})

    @staticmethod
    def get_or_default(arg_name: str, collection_key: str, default_constructor: Callable[[], Any]) -> Any:
        """The one item of a collection, which is made if there is none."""
        items = get_collection_ref(collection_key)
        if len(items) > 1:
            raise RuntimeError(f"The collection {collection_key!r} has several items. Pass `{arg_name}`.")
        if not items and (made := default_constructor()) is not None:
            items.append(made)
        return items[0] if items else None

    @staticmethod
    def default_local_init_op() -> Any:
        return tf.group(variables.local_variables_initializer(), variables.tables_initializer())

    def finalize(self) -> Self:
        """Fills in what was not given, and finalizes the default graph."""
        defaults: dict[str, tuple[str, Callable[[], Any]]] = {
            "init_op": (GraphKeys.INIT_OP, variables.global_variables_initializer),
            "ready_op": (GraphKeys.READY_OP, variables.report_uninitialized_variables),
            "ready_for_local_init_op": (
                GraphKeys.READY_FOR_LOCAL_INIT_OP,
                lambda: variables.report_uninitialized_variables(variables.global_variables()),
            ),
            "local_init_op": (GraphKeys.LOCAL_INIT_OP, self.default_local_init_op),
            "summary_op": (GraphKeys.SUMMARY_OP, summaries.merge_all),
            "saver": (GraphKeys.SAVERS, lambda: Saver(allow_empty=True)),
        }
        for name, (key, make) in defaults.items():
            if getattr(self, name) is None:
                setattr(self, name, self.get_or_default(name, key, make))
        get_default_graph().finalize()
        return self


def _check_ready(session: Session, op: Any) -> None:
    if len(unset := session.run(op)):
        raise RuntimeError(
            f"Init operations did not make the model ready. Variables not initialized: {unset}"
        )


@export("compat.v1.train.ChiefSessionCreator")
class ChiefSessionCreator:
    """Makes a session whose variables come from a checkpoint if there is one, or else are initialized."""

    def __init__(
        self,
        scaffold: Scaffold | None = None,
        master: str = "",
        config: Any = None,
        checkpoint_dir: Any = None,
        checkpoint_filename_with_path: Any = None,
    ) -> None:
        if checkpoint_dir and checkpoint_filename_with_path:
            raise ValueError("Can not provide both checkpoint_dir and checkpoint_filename_with_path.")
        self._scaffold, self._master, self._config = scaffold or Scaffold(), master, config
        self._folder, self._path = checkpoint_dir, checkpoint_filename_with_path

    def create_session(self) -> Session:
        scaffold, session = self._scaffold.finalize(), Session(self._master, config=self._config)
        stored = tf.train.get_checkpoint_state(self._folder) if self._folder else None
        if stored is not None:
            scaffold.saver.restore(session, stored.model_checkpoint_path)
            scaffold.saver.recover_last_checkpoints(stored.all_model_checkpoint_paths)
        elif self._path:
            scaffold.saver.restore(session, self._path)
        else:
            session.run(scaffold.init_op, scaffold.init_feed_dict)
            if scaffold.init_fn:
                scaffold.init_fn(session)
        _check_ready(session, scaffold.ready_for_local_init_op)
        session.run(scaffold.local_init_op, scaffold.local_init_feed_dict)
        _check_ready(session, scaffold.ready_op)
        return session


@export("compat.v1.train.MonitoredSession")
class MonitoredSession:
    """A session for a training loop. As a block, it ends quietly when the input runs out."""

    def __init__(
        self, session_creator: Any = None, hooks: Any = None, stop_grace_period_secs: float = 120
    ) -> None:
        self.graph = get_default_graph()
        self._was_finalized, self._grace = self.graph.finalized, stop_grace_period_secs
        self._hooks, self._is_stopping = list(hooks or ()), False
        for hook in self._hooks:
            hook.begin()
        self._session = (session_creator or ChiefSessionCreator()).create_session()
        self._coordinator = Coordinator(clean_stop_exception_types=())
        start_queue_runners(self._session, self._coordinator)
        for hook in self._hooks:
            hook.after_create_session(self._session, self._coordinator)

    def should_stop(self) -> bool:
        """Whether a hook has asked to stop, or the session is closed. Raises the error of an input thread."""
        if self._session._closed:
            return True
        self._coordinator.raise_requested_exception()
        return self._is_stopping or self._coordinator.should_stop()

    def run(self, fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None) -> Any:
        """As `Session.run`, together with what the hooks ask for."""
        if self.should_stop():
            raise RuntimeError("Run called even after should_stop requested.")
        context = SessionRunContext(SessionRunArgs(fetches, feed_dict), self._session)
        requests = [hook.before_run(context) or SessionRunArgs(None) for hook in self._hooks]
        feeds = dict(feed_dict or {})
        for request in requests:
            if not feeds.keys().isdisjoint(request.feed_dict or ()):
                raise RuntimeError("Same tensor is fed by a hook, and by the caller or another hook.")
            feeds.update(request.feed_dict or {})
            options = options or request.options
        wanted = {i: request.fetches for i, request in enumerate(requests) if request.fetches is not None}
        try:
            results, for_hooks = self._session.run((fetches, wanted), feeds, options, run_metadata)
        except errors.OpError:
            self._coordinator.raise_requested_exception()  # why the queue ran dry
            raise
        for i, hook in enumerate(self._hooks):
            hook.after_run(context, SessionRunValues(for_hooks.get(i), options, run_metadata))
        self._is_stopping |= context.stop_requested
        return results

    def _close(self, is_clean: bool) -> None:
        if self._session._closed:
            raise RuntimeError("Session is already closed.")
        with contextlib.ExitStack() as last:
            last.callback(setattr, self.graph, "_finalized", self._was_finalized)
            last.callback(self._session.close)
            last.callback(self._coordinator.join, None, self._grace, ignore_live_threads=True)
            last.callback(self._coordinator.request_stop)
            for hook in self._hooks if is_clean else ():
                hook.end(self._session)

    def close(self) -> None:
        self._close(is_clean=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, *details: object) -> bool:
        is_clean = kind in (None, errors.OutOfRangeError, StopIteration)
        self._close(is_clean)
        return is_clean


@export("compat.v1.train.SingularMonitoredSession")
class SingularMonitoredSession(MonitoredSession):
    """A monitored session that gives access to the plain one."""

    def __init__(
        self,
        hooks: Any = None,
        scaffold: Scaffold | None = None,
        master: str = "",
        config: Any = None,
        checkpoint_dir: Any = None,
        stop_grace_period_secs: float = 120,
        checkpoint_filename_with_path: Any = None,
    ) -> None:
        creator = ChiefSessionCreator(scaffold, master, config, checkpoint_dir, checkpoint_filename_with_path)
        super().__init__(creator, hooks, stop_grace_period_secs)

    def raw_session(self) -> Any:
        return self._session


def _periods(steps: Any, seconds: Any, default: tuple[Any, Any]) -> tuple[Any, Any]:
    if steps is _DEFAULT and seconds is _DEFAULT:
        return default
    return (None if steps is _DEFAULT else steps or None), (None if seconds is _DEFAULT else seconds or None)


@export("compat.v1.train.MonitoredTrainingSession")
def MonitoredTrainingSession(
    master: str = "",
    is_chief: bool = True,
    checkpoint_dir: Any = None,
    scaffold: Scaffold | None = None,
    hooks: Sequence[Any] | None = None,
    chief_only_hooks: Sequence[Any] | None = None,
    save_checkpoint_secs: Any = _DEFAULT,
    save_summaries_steps: Any = _DEFAULT,
    save_summaries_secs: Any = _DEFAULT,
    config: Any = None,
    stop_grace_period_secs: float = 120,
    log_step_count_steps: int | None = 100,
    max_wait_secs: float = 7200,
    save_checkpoint_steps: Any = _DEFAULT,
    summary_dir: Any = None,
    save_graph_def: bool = True,
) -> MonitoredSession:
    """A monitored session that resumes from a folder, and writes checkpoints and summaries to it."""
    if not is_chief:
        raise NotImplementedError("Sessions are not shared between processes, so `is_chief` must be true.")
    scaffold, summary_dir = scaffold or Scaffold(), summary_dir or checkpoint_dir
    all_hooks = list(chief_only_hooks or ())
    if summary_dir and log_step_count_steps:
        all_hooks.append(standard_hooks.StepCounterHook(log_step_count_steps, output_dir=summary_dir))
    steps, seconds = _periods(save_summaries_steps, save_summaries_secs, (100, None))
    if summary_dir and (steps or seconds):
        all_hooks.append(standard_hooks.SummarySaverHook(steps, seconds, summary_dir, scaffold=scaffold))
    steps, seconds = _periods(save_checkpoint_steps, save_checkpoint_secs, (None, 600))
    if checkpoint_dir and (steps or seconds):
        saving: dict[str, Any] = {"scaffold": scaffold, "save_graph_def": save_graph_def}
        all_hooks.append(standard_hooks.CheckpointSaverHook(checkpoint_dir, seconds, steps, **saving))
    creator = ChiefSessionCreator(scaffold, master, config, checkpoint_dir)
    return MonitoredSession(creator, [*all_hooks, *(hooks or ())], stop_grace_period_secs)
