"""`tensorflow.python.framework.convert_to_constants`: a traced function without its variables."""

from collections.abc import Sequence
from typing import Any

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.core.replay import replay
from everflow._src.v1.freezing import apply_on_values


@export("python.framework.convert_to_constants.convert_variables_to_constants_v2")
def convert_variables_to_constants_v2(
    func: Any, lower_control_flow: bool = True, aggressive_inlining: bool = False
) -> Any:
    """A function of `func`'s flat inputs, with the present value of each variable as a constant.

    Calls are always inlined, and conditionals and loops stay single operations.
    """
    values = {id(tensor): tensor for tensor in func.captured_inputs if tensor.dtype is not tf.resource}
    values |= {id(variable.handle): variable.read_value() for variable in func.variables}

    def frozen(*arguments: Any) -> Sequence[Any]:
        captured = [
            tf.constant(values[id(tensor)].numpy(), values[id(tensor)].dtype)
            if id(tensor) in values
            else tensor
            for tensor in func.captured_inputs
        ]
        results = replay(func.graph, [*arguments, *captured], apply_on_values)
        return [tf.identity(result) for result in results]

    specs = [tf.TensorSpec.from_tensor(argument) for argument in func.graph.arguments]
    return tf.compat.v1.wrap_function(frozen, specs, func.graph.name)
