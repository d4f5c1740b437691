"""The options of `tf.saved_model.save`."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from typing import Any

from everflow._src.core.exports import export
from everflow._src.saving.checkpoint.sharding import checked_callback


@export("saved_model.experimental.VariablePolicy")
class VariablePolicy(enum.Enum):
    """What is saved of where variables live."""

    NONE = None
    SAVE_VARIABLE_DEVICES = "save_variable_devices"
    EXPAND_DISTRIBUTED_VARIABLES = "expand_distributed_variables"


@export("saved_model.SaveOptions")
class SaveOptions:
    """Choices for `tf.saved_model.save`."""

    def __init__(
        self,
        namespace_whitelist: Sequence[str] | None = None,
        save_debug_info: bool = False,
        function_aliases: Mapping[str, Any] | None = None,
        experimental_debug_stripper: bool = False,
        experimental_io_device: str | None = None,
        experimental_variable_policy: Any = None,
        experimental_custom_gradients: bool | None = True,
        experimental_image_format: bool = False,
        experimental_skip_saver: bool = False,
        experimental_sharding_callback: Any = None,
        extra_tags: Sequence[str] | None = None,
    ) -> None:
        if namespace_whitelist is not None and not isinstance(namespace_whitelist, list):
            raise TypeError(f"`namespace_whitelist` must be a list of strings, got {namespace_whitelist!r}.")
        if experimental_image_format:
            raise ValueError("The option `experimental_image_format` is not available.")
        unsupported = {
            "save_debug_info": save_debug_info,
            "experimental_debug_stripper": experimental_debug_stripper,
        }
        for name, value in unsupported.items():
            if value:
                raise NotImplementedError(f"The option `{name}` of SaveOptions is not supported.")
        policy = experimental_variable_policy
        self.experimental_variable_policy = VariablePolicy(
            policy.lower() if isinstance(policy, str) else policy
        )
        self.namespace_whitelist = namespace_whitelist  # no op here is in a namespace
        self.save_debug_info = save_debug_info
        self.function_aliases = function_aliases or {}
        self.experimental_debug_stripper = experimental_debug_stripper
        self.experimental_io_device = experimental_io_device  # there is only this host
        self.experimental_custom_gradients = experimental_custom_gradients
        self.experimental_image_format = experimental_image_format
        self.experimental_skip_saver = experimental_skip_saver
        self.experimental_sharding_callback = checked_callback(experimental_sharding_callback)
        self.extra_tags = extra_tags
