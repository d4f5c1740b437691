"""`tf.data.Options`. Most only tune TensorFlow's runtime, change no result, and are accepted unused."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from typing import Any, ClassVar

from everflow._src.core.exports import export


@export("data.experimental.AutoShardPolicy")
class AutoShardPolicy(enum.IntEnum):
    """How a dataset is divided among the workers of a distribution strategy."""

    OFF = -1
    AUTO = 0
    FILE = 1
    DATA = 2
    HINT = 3


@export("data.experimental.AutotuneAlgorithm")
class AutotuneAlgorithm(enum.Enum):
    """The names of TensorFlow's tuning algorithms."""

    DEFAULT = 0
    HILL_CLIMB = 1
    GRADIENT_DESCENT = 2
    MAX_PARALLELISM = 3
    STAGE_BASED = 4


@export("data.experimental.ExternalStatePolicy")
class ExternalStatePolicy(enum.Enum):
    """Whether an iterator that depends on state outside it may be saved."""

    WARN = 0
    IGNORE = 1
    FAIL = 2


class _Group:
    """Named options, each of one type. An option that was not set reads as its default, or None."""

    _types: ClassVar[dict[str, type]] = {}
    _defaults: ClassVar[dict[str, Any]] = {}
    _aliases: ClassVar[dict[str, str]] = {}

    def __init__(self) -> None:
        groups = {name: kind() for name, kind in self._types.items() if issubclass(kind, _Group)}
        vars(self).update(groups, _mutable=True)

    def __getattr__(self, name: str) -> Any:
        if name in self._aliases:
            return getattr(self, self._aliases[name])
        if name not in self._types:
            raise AttributeError(f"{type(self).__name__} has no option {name!r}.")
        return self._defaults.get(name)

    def __setattr__(self, name: str, value: Any) -> None:
        name = self._aliases.get(name, name)
        if not self._mutable:
            raise ValueError(
                "Mutating `tf.data.Options()` returned by `tf.data.Dataset.options()` has no effect. "
                "Use `tf.data.Dataset.with_options(options)` to set or update dataset options."
            )
        if name not in self._types:
            raise AttributeError(f"Cannot set the property {name} on {type(self).__name__}.")
        if not isinstance(value, self._types[name]):
            raise TypeError(f'Property "{name}" must be of type {self._types[name]}, got: {value!r}.')
        vars(self)[name] = value

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._types, *self._aliases})

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(getattr(self, n) == getattr(other, n) for n in self._types)

    def _settings(self, prefix: str = "") -> Iterator[tuple[str, Any]]:
        """The options that were set, by their dotted names."""
        for name in self._types:
            value = vars(self).get(name)
            if isinstance(value, _Group):
                yield from value._settings(f"{prefix}{name}.")
            elif value is not None:
                yield prefix + name, tuple(value) if isinstance(value, list) else value

    def _freeze(self) -> None:
        vars(self)["_mutable"] = False
        for value in vars(self).values():
            if isinstance(value, _Group):
                value._freeze()


@export("data.experimental.AutotuneOptions")
class AutotuneOptions(_Group):
    """What `AUTOTUNE` may use."""

    _types: ClassVar[dict[str, type]] = {
        "enabled": bool,
        "autotune_algorithm": AutotuneAlgorithm,
        **dict.fromkeys(["cpu_budget", "ram_budget", "initial_parallelism", "min_parallelism"], int),
    }


@export("data.experimental.DistributeOptions")
class DistributeOptions(_Group):
    """How a distribution strategy divides the dataset."""

    _types: ClassVar[dict[str, type]] = {"auto_shard_policy": AutoShardPolicy, "num_devices": int}
    _defaults: ClassVar[dict[str, Any]] = {"auto_shard_policy": AutoShardPolicy.AUTO}


@export("data.experimental.OptimizationOptions")
class OptimizationOptions(_Group):
    """The switches of TensorFlow's pipeline rewrites."""

    _types: ClassVar[dict[str, type]] = dict.fromkeys(
        [
            "apply_default_optimizations",
            "filter_fusion",
            "filter_parallelization",
            "inject_prefetch",
            "map_and_batch_fusion",
            "map_and_filter_fusion",
            "map_fusion",
            "map_parallelization",
            "noop_elimination",
            "parallel_batch",
            "seq_interleave_prefetch",
            "shuffle_and_repeat_fusion",
        ],
        bool,
    )


@export("data.experimental.ServiceOptions")
class ServiceOptions(_Group):
    """Options for reading from a data service."""

    _types: ClassVar[dict[str, type]] = {"pinned": bool}


@export("data.ThreadingOptions", "data.experimental.ThreadingOptions")
class ThreadingOptions(_Group):
    """Limits on threads. `private_threadpool_size` bounds the parallelism of each stage."""

    _types: ClassVar[dict[str, type]] = {"max_intra_op_parallelism": int, "private_threadpool_size": int}


@export("data.Options")
class Options(_Group):
    """Settings for a whole pipeline, applied with `Dataset.with_options`."""

    _types: ClassVar[dict[str, type]] = {
        "autotune": AutotuneOptions,
        "dataset_name": str,
        "deterministic": bool,
        "experimental_distribute": DistributeOptions,
        "experimental_external_state_policy": ExternalStatePolicy,
        "experimental_optimization": OptimizationOptions,
        "experimental_service": ServiceOptions,
        "experimental_slack": bool,
        "experimental_symbolic_checkpoint": bool,
        "experimental_warm_start": bool,
        "framework_type": list,
        "threading": ThreadingOptions,
    }
    _aliases: ClassVar[dict[str, str]] = {
        "experimental_deterministic": "deterministic",
        "experimental_threading": "threading",
    }

    def merge(self, options: Options) -> Options:
        """New options with what is set in either. Where both set one, `options` wins."""
        if not isinstance(options, Options):
            raise TypeError(f"Only `tf.data.Options` can be merged, got {type(options).__name__}.")
        return options_from({**dict(self._settings()), **dict(options._settings())})


def options_from(settings: dict[str, Any]) -> Options:
    options = Options()
    for path, value in settings.items():
        group, _, name = path.rpartition(".")
        setattr(
            getattr(options, group) if group else options,
            name,
            list(value) if type(value) is tuple else value,
        )
    return options
