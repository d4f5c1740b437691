"""Runs in TensorFlow's own environment, and calls the functions that `support.oracle` sends."""

import functools
import io
import marshal
import os
import pickle
import sys
import traceback
import types

import cloudpickle


class RequestUnpickler(pickle.Unpickler):
    """Turns what was everflow's into TensorFlow's."""

    def __init__(self, data, tf):
        super().__init__(io.BytesIO(data))
        self.tf = tf

    def persistent_load(self, reference):
        path, arguments = reference
        if path is None:
            return marshal.loads(arguments)
        symbol = functools.reduce(getattr, path, self.tf)
        return symbol if arguments is None else symbol(*arguments)


class ReplyPickler(cloudpickle.Pickler):
    """Sends tensors as NumPy values, and dtypes, shapes and specs as everflow's."""

    def __init__(self, file, tf):
        super().__init__(file, protocol=4)
        self.tf = tf

    def persistent_id(self, value):
        tf = self.tf
        if isinstance(value, tf.Tensor | tf.Variable | tf.IndexedSlices):
            return None, tf.convert_to_tensor(value).numpy()
        if isinstance(value, tf.DType):
            return "as_dtype", (value.name,)
        if isinstance(value, tf.TensorShape):
            return "TensorShape", (value.as_list() if value else None,)
        if isinstance(value, tf.TensorSpec):
            return "TensorSpec", (value.shape, value.dtype, value.name)
        return None


def answer(tf, source_files, request):
    # AutoGraph reaches a lambda's source through its module, so each needs a stand-in.
    for name, path in source_files.items():
        sys.modules.setdefault(name, types.ModuleType(name)).__file__ = path
    function, args, kwargs = RequestUnpickler(request, tf).load()
    tf.random.set_seed(None)  # so that no call depends on which came before it
    try:
        result = function(tf, *args, **kwargs)
    except Exception as error:
        names = [cls.__name__ for cls in type(error).__mro__]
        return "raised", (names, str(error), traceback.format_exc())
    reply = io.BytesIO()
    ReplyPickler(reply, tf).dump(result)
    return "returned", reply.getvalue()


def main():
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What the functions print must stay out of the replies.

    import tensorflow as tf

    sys.modules["everflow"] = tf
    reply = sys.version_info[:2]
    while True:
        pickle.dump(reply, replies)
        replies.flush()
        if not sys.stdin.buffer.peek(1):
            return
        message = pickle.load(sys.stdin.buffer)
        try:
            reply = answer(tf, *message)
        except Exception:
            reply = "broken", traceback.format_exc()


if __name__ == "__main__":
    main()
