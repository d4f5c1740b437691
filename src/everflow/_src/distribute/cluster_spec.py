"""`tf.train.ClusterSpec`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from everflow._src.core.exports import export


@export("train.ClusterSpec")
class ClusterSpec:
    """The jobs of a cluster. Each has a list of `host:port` addresses, or a dict of them by task index."""

    def __init__(self, cluster: Any) -> None:
        if isinstance(cluster, ClusterSpec):
            cluster = cluster._jobs
        elif not isinstance(cluster, Mapping):
            cluster = _jobs_in_message(cluster)
        self._jobs: dict[str, dict[int, str]] = {
            _text(name, "A job's name"): _tasks(name, tasks) for name, tasks in cluster.items()
        }

    @property
    def jobs(self) -> list[str]:
        return list(self._jobs)

    def _job(self, name: str) -> dict[int, str]:
        if name not in self._jobs:
            raise ValueError(f"No such job in cluster: {name!r}. Its jobs are {self.jobs}.")
        return self._jobs[name]

    def num_tasks(self, job_name: str) -> int:
        return len(self._job(job_name))

    def task_indices(self, job_name: str) -> list[int]:
        return list(self._job(job_name))

    def task_address(self, job_name: str, task_index: int) -> str:
        if task_index not in self._job(job_name):
            raise ValueError(f"No task with index {task_index!r} in job {job_name!r}.")
        return self._jobs[job_name][task_index]

    def job_tasks(self, job_name: str) -> list[str | None]:
        """The addresses by task index, with None for an index that the job leaves out."""
        tasks = self._job(job_name)
        return [tasks.get(index) for index in range(max(tasks, default=-1) + 1)]

    def as_dict(self) -> dict[str, Any]:
        """Each job as a list of addresses, or as a dict if it is empty or its indices have gaps."""
        return {
            name: list(tasks.values()) if len(tasks) - 1 == max(tasks, default=0) else dict(tasks)
            for name, tasks in self._jobs.items()
        }

    def as_cluster_def(self) -> Any:
        from everflow._src.protos.messages import ClusterDef

        return ClusterDef(job=[{"name": name, "tasks": tasks} for name, tasks in sorted(self._jobs.items())])

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def __eq__(self, other: object) -> bool:
        return self._jobs == (other._jobs if isinstance(other, ClusterSpec) else other)

    def __repr__(self) -> str:
        return f"ClusterSpec({dict(sorted(self.as_dict().items()))})"


def _jobs_in_message(cluster: Any) -> dict[str, dict[int, str]]:
    from everflow._src.protos.messages import ClusterDef

    if not isinstance(cluster, ClusterDef):
        raise TypeError(f"`cluster` must be a dict of jobs, a ClusterSpec or a ClusterDef, got {cluster!r}.")
    return {job.name: dict(job.tasks) for job in cluster.job}


def _tasks(job: str, tasks: Any) -> dict[int, str]:
    if isinstance(tasks, list | tuple):
        tasks = dict(enumerate(tasks))
    if not isinstance(tasks, Mapping):
        raise TypeError(f"The tasks of job {job!r} must be a list, or a dict by task index, got {tasks!r}.")
    return dict(sorted((int(index), _text(address, "An address")) for index, address in tasks.items()))


def _text(value: Any, what: str) -> str:
    if not isinstance(value, str | bytes):
        raise TypeError(f"{what} must be a string, got {value!r}.")
    return value.decode() if isinstance(value, bytes) else value
