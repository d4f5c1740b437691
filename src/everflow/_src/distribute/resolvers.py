"""Cluster resolvers: where a program learns of its cluster and of its own task."""

from __future__ import annotations

import abc
import json
import os
from typing import Any

from everflow._src.core.exports import export
from everflow._src.distribute.cluster_spec import ClusterSpec
from everflow._src.runtime.inventory import logical_count


def _url(address: str, rpc_layer: str | None) -> str:
    return f"{rpc_layer}://{address}" if rpc_layer else address


def _first_given(*choices: Any) -> Any:
    return next((choice for choice in choices if choice is not None), None)


class _Setting:
    """An attribute that, while it is None, reads as the resolver's `_default(name)`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, resolver: Any, owner: type | None = None) -> Any:
        if resolver is None:
            return self
        value = getattr(resolver, f"_{self._name}", None)
        return resolver._default(self._name) if value is None else value

    def __set__(self, resolver: Any, value: Any) -> None:
        setattr(resolver, f"_{self._name}", value)


@export("distribute.cluster_resolver.ClusterResolver")
class ClusterResolver(abc.ABC):
    """Describes a cluster. `task_type` and `task_id` say which of its tasks this process is."""

    task_type = _Setting()
    task_id = _Setting()
    rpc_layer = _Setting()

    def _default(self, name: str) -> Any:
        return None

    @abc.abstractmethod
    def cluster_spec(self) -> ClusterSpec:
        """The jobs and their addresses."""

    @abc.abstractmethod
    def master(self, task_type: Any = None, task_id: Any = None, rpc_layer: str | None = None) -> str:
        """The address of a task, after `rpc_layer://` if there is one."""

    def num_accelerators(
        self, task_type: Any = None, task_id: Any = None, config_proto: Any = None
    ) -> dict[str, int]:
        """The number of devices other than CPUs, by type. Only this task's are known."""
        is_this_task = None in (task_type, task_id) or (task_type, task_id) == (self.task_type, self.task_id)
        return {"GPU": count} if is_this_task and (count := logical_count("GPU")) else {}

    @property
    def environment(self) -> str | None:
        return getattr(self, "_environment", "")


@export("distribute.cluster_resolver.SimpleClusterResolver")
class SimpleClusterResolver(ClusterResolver):
    """A resolver that answers with what it was given."""

    def __init__(
        self,
        cluster_spec: ClusterSpec,
        master: str = "",
        task_type: str | None = None,
        task_id: int | None = None,
        environment: str = "",
        num_accelerators: dict[str, int] | None = None,
        rpc_layer: str | None = None,
    ) -> None:
        if not isinstance(cluster_spec, ClusterSpec):
            raise TypeError(f"`cluster_spec` must be a `tf.train.ClusterSpec`, got {cluster_spec!r}.")
        if not isinstance(master, str):
            raise TypeError(f"`master` must be a string, got {master!r}.")
        self._cluster, self._master = cluster_spec, master
        self.task_type, self.task_id, self.rpc_layer = task_type, task_id, rpc_layer
        self._environment, self._accelerators = environment, num_accelerators or {}

    def cluster_spec(self) -> ClusterSpec:
        return self._cluster

    def master(self, task_type: Any = None, task_id: Any = None, rpc_layer: str | None = None) -> str:
        names_task = None not in (task_type, task_id)
        address = self._cluster.task_address(task_type, task_id) if names_task else self._master
        return _url(address, rpc_layer or self.rpc_layer)

    def num_accelerators(
        self, task_type: Any = None, task_id: Any = None, config_proto: Any = None
    ) -> dict[str, int]:
        return self._accelerators


def _tf_config() -> dict[str, Any]:
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
    except json.JSONDecodeError as error:
        raise ValueError(f"TF_CONFIG is not valid JSON: {error}.") from None
    if not isinstance(config, dict) or not isinstance(config.get("task", {}), dict):
        raise ValueError(f'TF_CONFIG must be like {{"cluster": {{...}}, "task": {{...}}}}, got {config!r}.')
    return config


@export("distribute.cluster_resolver.TFConfigClusterResolver")
class TFConfigClusterResolver(ClusterResolver):
    """Reads the environment variable `TF_CONFIG`, each time. The arguments override what that says."""

    def __init__(
        self,
        task_type: str | None = None,
        task_id: int | None = None,
        rpc_layer: str | None = None,
        environment: str | None = None,
    ) -> None:
        self.task_type, self.task_id = task_type, None if task_id is None else int(task_id)
        self.rpc_layer, self._environment = rpc_layer, environment

    def _default(self, name: str) -> Any:
        config = _tf_config()
        task = config.get("task", {})
        if name == "task_id":
            return int(task["index"]) if "index" in task else None
        return task.get("type") if name == "task_type" else config.get(name)

    def cluster_spec(self) -> ClusterSpec:
        return ClusterSpec(_tf_config().get("cluster", {}))

    def master(self, task_type: Any = None, task_id: Any = None, rpc_layer: str | None = None) -> str:
        """The address of a task, by default this one. It is empty unless there are several tasks."""
        if (given := _tf_config().get("session_master")) is not None:
            return given
        cluster = self.cluster_spec()
        if sum(map(cluster.num_tasks, cluster.jobs)) < 2:
            return ""
        task = _first_given(task_type, self.task_type), _first_given(task_id, self.task_id)
        return _url(cluster.task_address(*task), _first_given(rpc_layer, self.rpc_layer))


@export("distribute.cluster_resolver.UnionResolver")
class UnionClusterResolver(ClusterResolver):
    """The clusters of several resolvers as one. All else comes from the keywords, or the first resolver."""

    def __init__(self, *args: ClusterResolver, **kwargs: Any) -> None:
        for name in ("task_type", "task_id", "rpc_layer"):
            setattr(self, name, kwargs.pop(name, None))
        if kwargs:
            raise ValueError(f"UnionResolver got unexpected keywords: {', '.join(kwargs)}.")
        if not args:
            raise ValueError("UnionResolver needs at least one resolver.")
        if not all(isinstance(resolver, ClusterResolver) for resolver in args):
            raise TypeError(f"UnionResolver takes instances of ClusterResolver, got {args!r}.")
        self._resolvers = args

    def _default(self, name: str) -> Any:
        return getattr(self._resolvers[0], name)

    def cluster_spec(self) -> ClusterSpec:
        """Jobs of one name are joined end to end. If one has gaps in its indices, all keep theirs."""
        parts: dict[str, list[Any]] = {}
        for resolver in self._resolvers:
            for job, tasks in resolver.cluster_spec().as_dict().items():
                parts.setdefault(job, []).append(tasks)
        return ClusterSpec({job: _joined_tasks(job, each) for job, each in parts.items()})

    def master(self, task_type: Any = None, task_id: Any = None, rpc_layer: str | None = None) -> str:
        if None in (task_type, task_id):
            return self._resolvers[0].master(rpc_layer=rpc_layer)
        return _url(self.cluster_spec().task_address(task_type, task_id), rpc_layer or self._rpc_layer)  # type: ignore[attr-defined]

    def num_accelerators(
        self, task_type: Any = None, task_id: Any = None, config_proto: Any = None
    ) -> dict[str, int]:
        return self._resolvers[0].num_accelerators(task_type, task_id, config_proto)

    @property
    def environment(self) -> str | None:
        return self._resolvers[0].environment


@export("distribute.cluster_resolver.TPUClusterResolver")
class TPUClusterResolver:
    """Finds no TPU. Programs look for one by making this, and go on without when it raises `ValueError`."""

    def __init__(
        self,
        tpu: Any = None,
        zone: Any = None,
        project: Any = None,
        job_name: str = "worker",
        coordinator_name: Any = None,
        coordinator_address: Any = None,
        credentials: Any = "default",
        service: Any = None,
        discovery_url: Any = None,
    ) -> None:
        raise ValueError(f"Cannot connect to {f'the TPU {tpu!r}' if tpu else 'a TPU'}: everflow has no TPUs.")

    @staticmethod
    def connect(tpu: Any = None, zone: Any = None, project: Any = None) -> TPUClusterResolver:
        """Raises `ValueError`, as the constructor does."""
        return TPUClusterResolver(tpu, zone, project)


def _joined_tasks(job: str, parts: list[Any]) -> Any:
    if all(isinstance(part, list) for part in parts):
        return [address for part in parts for address in part]
    pairs = [pair for part in parts for pair in (enumerate(part) if isinstance(part, list) else part.items())]
    if len(dict(pairs)) < len(pairs):
        raise KeyError(f"The clusters give the job {job!r} the same task index twice: {sorted(pairs)}.")
    return dict(pairs)
