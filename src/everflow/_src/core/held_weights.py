"""The weights of the layers in a tracked list, dict or tuple. Keras 2 finds its nested layers by these."""

from __future__ import annotations

from typing import Any

import everflow as tf


def has_weights(value: Any) -> bool:
    """Whether it is a layer, or a container that may hold some."""
    return hasattr(type(value), "trainable_weights") and hasattr(type(value), "non_trainable_weights")


class HeldWeights:
    @property
    def _values(self) -> list[Any]:
        """The items, with each container among them in its tracked form."""
        raise NotImplementedError

    def _weights(self, trainable: bool) -> list[Any]:
        values, kind = self._values, "trainable_weights" if trainable else "non_trainable_weights"
        of_layers = [weight for value in values if has_weights(value) for weight in getattr(value, kind)]
        return of_layers + [v for v in values if isinstance(v, tf.Variable) and v.trainable == trainable]

    @property
    def trainable_weights(self) -> list[Any]:
        return self._weights(trainable=True)

    @property
    def non_trainable_weights(self) -> list[Any]:
        return self._weights(trainable=False)

    @property
    def weights(self) -> list[Any]:
        return self.trainable_weights + self.non_trainable_weights

    variables = weights
    trainable_variables = trainable_weights
    non_trainable_variables = non_trainable_weights
