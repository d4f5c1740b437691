"""The operations of `steps.py` in TensorFlow's API, in hand-written jax and in PyTorch.

Images are channels-last. `mode` is "eager", "graph" or "xla"; jax always compiles, and PyTorch never does.
"""

import functools
from types import SimpleNamespace

RATE = 0.01


def operations(module):
    return {"jax": _jax, "torch": _torch}.get(module.__name__, _tensorflow)(module)


def _tensorflow(tf):
    def staged(function, mode, **options):
        return (
            function
            if mode == "eager"
            else tf.function(function, jit_compile=mode == "xla" or None, **options)
        )

    def normalised(x):
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        return (x - mean) * tf.math.rsqrt(variance + 1e-5)

    def fold(cell, state, x):
        for step in tf.range(tf.shape(x)[1]):
            state = cell(state, x[:, step])
        return state

    def derivatives(function, x, t):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch([x, t])
            u = function(x, t)
            u_x = tape.gradient(u, x)
        return u, u_x, tape.gradient(u, t), tape.gradient(u_x, x)

    def trainer(loss, values, mode, **options):
        weights = list(map(tf.Variable, values))

        def train(*batch):
            with tf.GradientTape() as tape:
                value = loss(ops, weights, *batch)
            for weight, gradient in zip(weights, tape.gradient(value, weights), strict=True):
                weight.assign_sub(RATE * gradient)
            return value

        return staged(train, mode, **options)

    ops = SimpleNamespace(
        **{name: getattr(tf, name) for name in ("constant", "reshape", "sigmoid", "tanh", "transpose")},
        **{function.__name__: function for function in (staged, normalised, fold, derivatives, trainer)},
        relu=tf.nn.relu,
        softmax=tf.nn.softmax,
        mean=tf.reduce_mean,
        concat=functools.partial(tf.concat, axis=1),
        split=functools.partial(tf.split, axis=1),
        convolved=lambda x, kernel: tf.nn.conv2d(x, kernel, 1, "SAME"),
        halved=lambda x: tf.nn.max_pool2d(x, 2, 2, "VALID"),
        cross_entropy=lambda logits, labels: tf.reduce_mean(
            tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
        ),
    )
    return ops


def _jax(jax):
    jnp, lax = jax.numpy, jax.lax

    def derivatives(function, x, t):
        def slope(function, argument):
            return jax.grad(lambda *point: function(*point).sum(), argument)

        by_x = slope(function, 0)
        return function(x, t), by_x(x, t), slope(function, 1)(x, t), slope(by_x, 0)(x, t)

    def trainer(loss, values, mode):
        weights = list(map(jnp.asarray, values))

        @functools.partial(jax.jit, donate_argnums=0)
        def descend(weights, *batch):
            value, gradients = jax.value_and_grad(functools.partial(loss, ops))(weights, *batch)
            return value, jax.tree.map(lambda weight, gradient: weight - RATE * gradient, weights, gradients)

        def train(*batch):
            value, weights[:] = descend(weights, *batch)
            return value

        return train

    ops = SimpleNamespace(
        **{name: getattr(jnp, name) for name in ("mean", "reshape", "tanh", "transpose")},
        **{name: getattr(jax.nn, name) for name in ("relu", "sigmoid", "softmax")},
        constant=jnp.asarray,
        derivatives=derivatives,
        trainer=trainer,
        staged=lambda function, mode: jax.jit(function),
        normalised=jax.nn.standardize,
        concat=functools.partial(jnp.concatenate, axis=1),
        split=functools.partial(jnp.split, axis=1),
        fold=lambda cell, state, x: lax.scan(lambda *step: (cell(*step), None), state, x.swapaxes(0, 1))[0],
        convolved=lambda x, kernel: lax.conv_general_dilated(
            x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        ),
        halved=lambda x: lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID"),
        cross_entropy=lambda logits, labels: (
            -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()
        ),
    )
    return ops


def _torch(torch):
    functional = torch.nn.functional

    def on_planes(function, x, *arguments, **options):
        return function(x.permute(0, 3, 1, 2), *arguments, **options).permute(0, 2, 3, 1)

    def derivatives(function, x, t):
        x, t = x.detach().requires_grad_(), t.detach().requires_grad_()
        u = function(x, t)
        u_x, u_t = torch.autograd.grad(u.sum(), [x, t], create_graph=True)
        return u, u_x, u_t, *torch.autograd.grad(u_x.sum(), x, create_graph=True)

    def trainer(loss, values, mode):
        weights = [torch.tensor(value, requires_grad=True) for value in values]
        optimizer = torch.optim.SGD(weights, RATE)

        def train(*batch):
            optimizer.zero_grad()
            value = loss(ops, weights, *batch)
            value.backward(inputs=weights)
            optimizer.step()
            return value.detach()

        return train

    ops = SimpleNamespace(
        **{name: getattr(torch, name) for name in ("mean", "relu", "reshape", "sigmoid", "tanh")},
        constant=torch.tensor,
        transpose=torch.permute,
        derivatives=derivatives,
        trainer=trainer,
        staged=lambda function, mode: function,
        softmax=functools.partial(torch.softmax, dim=-1),
        normalised=lambda x: functional.layer_norm(x, x.shape[-1:]),
        concat=functools.partial(torch.cat, dim=1),
        split=functools.partial(torch.chunk, dim=1),
        fold=lambda cell, state, x: functools.reduce(cell, x.unbind(1), state),
        convolved=lambda x, kernel: on_planes(functional.conv2d, x, kernel.permute(3, 2, 0, 1), padding=1),
        halved=lambda x: on_planes(functional.max_pool2d, x, 2),
        cross_entropy=lambda logits, labels: functional.cross_entropy(logits, labels.long()),
    )
    return ops
