"""Connecting this process to a cluster, and packing tensors of several devices."""

from __future__ import annotations

import contextlib
from typing import Any, NoReturn

from everflow._src.autodiff.tape import record_composite
from everflow._src.core import dtypes, errors, nest
from everflow._src.core.exports import export
from everflow._src.core.state import state
from everflow._src.core.tensor import EagerTensor, handle_of
from everflow._src.distribute.addresses import split_address
from everflow._src.distribute.cluster_spec import ClusterSpec
from everflow._src.distribute.remote.cluster import Cluster, is_local, task_name
from everflow._src.distribute.remote.handler import HANDLER
from everflow._src.distribute.remote.packed import PackedTensor
from everflow._src.distribute.remote.sessions import Task
from everflow._src.distribute.resolvers import ClusterResolver
from everflow._src.distribute.tasks import nodes
from everflow._src.distribute.tasks.security import Protection
from everflow._src.runtime import context, inventory
from everflow._src.runtime.placement import parse


@export("config.experimental_connect_to_host")
def connect_to_host(remote_host: Any = None, job_name: str = "worker") -> None:
    """Connects to the server at one address, or to those at a list of them, as the tasks of one job."""
    if not remote_host:
        raise ValueError("Must provide at least one `remote_host`.")
    connect_to_cluster(ClusterSpec({job_name: nest.flatten(remote_host)}))


@export("config.experimental_connect_to_cluster")
def connect_to_cluster(
    cluster_spec_or_resolver: Any,
    job_name: str = "localhost",
    task_index: int = 0,
    protocol: str | None = None,
    make_master_device_default: bool = True,
    cluster_device_filters: Any = None,
) -> None:
    """Lets `tf.device` name the devices of a cluster's servers, in place of those of any earlier cluster.

    `job_name` and `task_index` name this process. A resolver's master becomes this thread's device,
    unless `make_master_device_default` is off.
    """
    if state.graph is not None:
        raise ValueError("`tf.config.experimental_connect_to_cluster` can only be called in eager mode.")
    if cluster_device_filters:
        message = "`cluster_device_filters` is not supported: servers never talk to each other."
        raise errors.fail(errors.UnimplementedError, message)
    spec, master = cluster_spec_or_resolver, ""
    if isinstance(spec, ClusterResolver):
        if (master := spec.master()) in ("", "local"):
            return
        spec = spec.cluster_spec()
    if not isinstance(spec, ClusterSpec):
        raise ValueError("`cluster_spec_or_resolver` must be a `ClusterSpec` or a `ClusterResolver`.")
    if job_name in spec.jobs:
        spec.task_address(job_name, task_index)  # raises for a task that the job lacks
    addresses = {
        task_name(job, i): spec.task_address(job, i) for job in spec.jobs for i in spec.task_indices(job)
    }
    default = _master_task(master, addresses) if master and make_master_device_default else None
    addresses.pop(task_name(job_name, task_index), None)
    if any(map(is_local, addresses)):
        raise ValueError("Task 0 of the job 'localhost' is always this process. Give that job another name.")

    before, tasks = HANDLER.cluster.tasks, _connected(addresses, protocol)
    HANDLER.cluster = Cluster(tasks, job_name, task_index)
    inventory.remote_devices[:] = [
        inventory.LogicalDevice(device, str(parse(device).device_type))
        for task in tasks.values()
        for device in task.devices
    ]
    context.replace_handler(HANDLER)
    for task in set(before.values()) - set(tasks.values()):
        task.close()
    if default is not None:
        context.device(default).__enter__()


def _master_task(master: str, addresses: dict[str, str]) -> str:
    place = split_address(master)[1:]
    name = next((name for name, address in addresses.items() if split_address(address)[1:] == place), None)
    if name is None:
        raise ValueError(
            f"`make_master_device_default` is on, but the master {master} is not in the cluster."
        )
    if state.device not in ("", name):
        raise ValueError(f"`make_master_device_default` is on, but this is in the scope of {state.device}.")
    return name


def _connected(addresses: dict[str, str], protocol: str | None) -> dict[str, Task]:
    """A task whose name and address stay the same keeps its session, and so its variables."""
    nodes.import_dask()
    import dask

    timeout = dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    protection = Protection.from_environment()
    urls = {name: protection.url(address) for name, address in addresses.items()}
    for url in urls.values() if protocol else ():
        protection.url(f"{protocol}://{url.partition('://')[2]}")  # refuses one that is not set up
    tasks = {}
    with contextlib.ExitStack() as on_failure:
        for name, address in addresses.items():
            task = HANDLER.cluster.tasks.get(name)
            if task is None or task.place != (urls[name], protection) or not task.is_connected():
                task = Task(name, address, protection, timeout)
                on_failure.callback(task.close)
            tasks[name] = task
        on_failure.pop_all()
    return tasks


@export("runtime.pack_eager_tensors", "python.framework.ops.pack_eager_tensors")
def pack_eager_tensors(tensors: list[Any], ctx: Any = None) -> EagerTensor:
    """One tensor for several alike, on different devices. Each op that takes it gets that of its device."""
    if not isinstance(tensors, list):
        raise TypeError(f"`tensors` must be a list, got a {type(tensors).__name__}.")
    if not tensors:
        raise ValueError("Cannot pack an empty list of tensors.")
    for i, tensor in enumerate(tensors):
        if not isinstance(tensor, EagerTensor) or isinstance(tensor, PackedTensor):
            raise TypeError(
                f"Only plain eager tensors can be packed, but item {i} is a {type(tensor).__name__}."
            )
        for (what, found), wanted in zip(_traits(tensor).items(), _traits(tensors[0]).values(), strict=True):
            if found != wanted:
                raise ValueError(
                    f"Packed tensors must have the same {what}, {wanted}, but item {i} has {found}."
                )
    context.replace_handler(HANDLER)
    packed = PackedTensor(tensors)
    record_composite(tensors, [packed], _no_gradient)
    return packed


def _traits(tensor: EagerTensor) -> dict[str, Any]:
    contents = handle_of(tensor) if tensor.dtype is dtypes.resource else None
    return {"dtype": tensor.dtype, "shape": tensor.shape, "handle data": contents}


def _no_gradient(upstream: Any, needs: Any) -> NoReturn:
    raise ValueError("Computing gradients through `pack_eager_tensors` is not supported.")
