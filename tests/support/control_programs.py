"""Programs with control flow, each a function of `x`, of shape [3, 2], and `w`, of shape [2]."""


def repeat(tf, count, step, *start, **options):
    """The last of `start` after `count` calls of `step(i, *values)`."""
    zero = tf.constant(0)
    return tf.while_loop(
        lambda i, *_: i < count, lambda i, *v: [i + 1, *step(i, *v)], [zero, *start], **options
    )[-1]


def branches(tf, x, w):
    taken = tf.cond(tf.reduce_sum(w * w) > 0, lambda: tf.sin(x * w) * x, lambda: x)
    other = tf.cond(tf.reduce_sum(w * w) < 0, lambda: tf.exp(x @ tf.transpose(x)) @ x, lambda: tf.tanh(taken))
    index = tf.cast(tf.reduce_sum(x * x) > 0, tf.int32)
    functions = [lambda: x, lambda: tf.cos(x) * w, lambda: x * x * x]
    return other + tf.switch_case(index, functions) + tf.switch_case(index - 5, functions)


def recurrence(tf, x, w):
    def step(i, c, h):
        c = tf.sigmoid(x[i] * w) * c + h
        return c, tf.tanh(c) * x[-1 - i]

    return repeat(tf, tf.shape(x)[0], step, w, tf.zeros_like(w))


def columns(tf, x, w):
    return repeat(tf, 2, lambda i, h: [tf.sin(h * x[:, i] + x[..., 1 - i]) * w[i]], x[:, 0])


def gathers(tf, x, w):
    return repeat(tf, 4, lambda i, h: [tf.sin(h * tf.gather(x, i % 3))], w)


def nested_loops(tf, x, w):
    def outer(i, y):
        return [repeat(tf, 2, lambda j, z: [tf.sin(z * w + y)], y * x)]

    return repeat(tf, 3, outer, x)


def branch_in_loop(tf, x, w):
    def step(i, y):
        return [tf.cond(i % 2 == 0, lambda: tf.sin(y * w) * y, lambda: tf.tanh(tf.exp(y) + x))]

    return repeat(tf, 3, step, x)


def loop_in_branch(tf, x, w):
    def loop():
        return repeat(tf, 2, lambda i, y: [tf.sin(y * w)], x)

    positive = tf.reduce_sum(w * w) > 0
    return tf.cond(positive, loop, lambda: x * x) + tf.cond(~positive, loop, lambda: x * x)


def no_trips(tf, x, w):
    return repeat(tf, 0, lambda i, y: [tf.sin(y * w * x[i] * tf.gather(x, i))], x * x * w)


def swapping(tf, x, w):
    return repeat(tf, 3, lambda i, a, b, c: (x * w, tf.sin(a), b * c), x, x * 2, tf.ones_like(x))


def bounded(tf, x, w):
    def body(y):
        return [y * (1.5 + w * w)]

    return tf.while_loop(lambda y: tf.reduce_sum(y * y) < 500, body, [x], maximum_iterations=20)[0]


def shape_arithmetic(tf, x, w):
    def step(i, y):
        rows = tf.shape(y)[0]
        return [tf.reshape(tf.sin(y * tf.tile(w[None], [rows, 1]))[:rows], tf.shape(y))]

    y = tf.reshape(x, [-1, 2])
    return repeat(tf, 2, step, y, shape_invariants=[tf.TensorShape([]), tf.TensorShape([None, 2])])


def maps_and_scans(tf, x, w):
    mapped = tf.map_fn(lambda row: tf.sin(row * w), x)
    scanned = tf.scan(lambda total, row: tf.tanh(total * row + w), mapped, reverse=True)
    return scanned + tf.foldl(lambda a, b: a * b, x) + tf.foldr(lambda a, b: tf.sin(a) * b, x, w)


def nested_maps(tf, x, w):
    return tf.map_fn(lambda row: tf.map_fn(lambda item: tf.sin(item * w[0]) * item, row), x)


def reading_back(tf, x, w):
    array = tf.TensorArray(x.dtype, 4, clear_after_read=False).write(0, w)
    return repeat(tf, 3, lambda i, a: [a.write(i + 1, tf.sin(a.read(i) * x[i]))], array).stack()


def growing_array(tf, x, w):
    def empty():
        return tf.TensorArray(x.dtype, 0, dynamic_size=True)

    indexed = repeat(tf, 3, lambda i, a: [a.write(i, tf.sin(x[i] * w))], empty())
    appended = repeat(tf, 3, lambda i, a: [a.write(a.size(), x[i] * x[i])], empty())
    return indexed.stack() * appended.stack()


def conditional_write(tf, x, w):
    def step(i, array):
        return [tf.cond(i % 2 == 0, lambda: array.write(i, tf.sin(x[i] * w)), lambda: array)]

    return repeat(tf, 3, step, tf.TensorArray(x.dtype, 3)).stack()


def whole_arrays(tf, x, w):
    def array(size):
        return tf.TensorArray(x.dtype, size, clear_after_read=False)

    gathered = array(3).unstack(tf.sin(x)).gather([2, 0, 2])
    scattered = array(4).scatter([3, 0, 1], x * w).write(0, w * w).stack()[1:]
    return gathered * scattered + array(3).split(x * x, [1, 1, 1]).write(1, w[None]).concat()


def growing_shape(tf, x, w):
    invariants = [tf.TensorShape([]), tf.TensorShape([None, 2])]
    return repeat(
        tf, 2, lambda i, y: [tf.concat([tf.sin(y * w), x * y[i]], 0)], x, shape_invariants=invariants
    )


def unbounded(tf, x, w):
    return tf.while_loop(lambda y: tf.reduce_sum(y * y) < 500, lambda y: [y * (1.5 + w * w)], [x])[0]


def uneven_pieces(tf, x, w):
    array = tf.TensorArray(x.dtype, 2, infer_shape=False, clear_after_read=False).split(tf.sin(x * w), [2, 1])
    return array.concat() * array.read(1)


def callback_in_loop(tf, x, w):
    def step(i, y):
        result = tf.py_function(lambda a, b: tf.sin(a * b), [y, w], y.dtype)
        return [tf.ensure_shape(result, y.shape)]

    return repeat(tf, 2, step, x)


COMPILED_WHOLE = [
    branches,
    recurrence,
    columns,
    gathers,
    nested_loops,
    branch_in_loop,
    loop_in_branch,
    no_trips,
    swapping,
    shape_arithmetic,
    maps_and_scans,
    nested_maps,
    reading_back,
    growing_array,
    conditional_write,
    whole_arrays,
    bounded,
]
PARTLY_ON_HOST = [growing_shape, unbounded, uneven_pieces, callback_in_loop]
