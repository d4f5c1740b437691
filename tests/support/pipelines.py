"""Reading datasets into plain Python values, in a way that TensorFlow can run too."""


def plain(tf, value):
    """An element with lists in place of tensors, and the parts of each composite."""
    if isinstance(value, tf.data.Dataset):
        return ["dataset", drain(tf, iter(value))]
    if isinstance(value, dict):
        return {key: plain(tf, item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return tuple(plain(tf, item) for item in value)
    if value is None:
        return None
    if isinstance(value, tf.Tensor):
        array = value.numpy()
        return array if isinstance(array, bytes) else array.tolist()
    return [type(value).__name__, *plain(tf, tf.nest.flatten(value, expand_composites=True))]


def drain(tf, iterator, most=200):
    """What an iterator gives next, with the type's name in place of each error."""
    outcomes = []
    while len(outcomes) < most:
        try:
            outcomes.append(plain(tf, next(iterator)))
        except StopIteration:
            break
        except tf.errors.OpError as error:
            outcomes.append(type(error).__name__)
    return outcomes
