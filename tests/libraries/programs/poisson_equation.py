"""Solves u'' = 2 with u(-1) = u(1) = 1 in DeepXDE, and prints the results as JSON."""

import json
import sys

import setuptools  # noqa: F401  It provides distutils, also when it is only on PYTHONPATH.

# isort: split
import deepxde as dde
import numpy as np
import tensorflow as tf

dde.config.set_random_seed(0)
interval = dde.geometry.Interval(-1, 1)
ends = dde.icbc.DirichletBC(interval, lambda x: 1, lambda x, on_boundary: on_boundary)
data = dde.data.PDE(interval, lambda x, u: dde.grad.hessian(u, x) - 2, ends, num_domain=16, num_boundary=2)
model = dde.Model(data, dde.nn.FNN([1, 12, 1], "tanh", tf.keras.initializers.GlorotUniform(seed=0)))
points = np.array([[-0.5], [0.0], [0.8]])

model.compile("adam", lr=0.02)
history, _ = model.train(iterations=300, verbose=0)
losses = [float(sum(history.loss_train[i])) for i in (0, -1)]
before, path = model.predict(points), model.save(f"{sys.argv[1]}/model")
dde.optimizers.set_LBFGS_options(maxiter=60)
model.compile("L-BFGS")
model.train(verbose=0)
results = {
    "losses": losses,
    "solution": model.predict(points),
    "slope": model.predict(points, operator=lambda x, u: dde.grad.jacobian(u, x)),
    "before": before,
}
model.restore(path)
print(json.dumps(results | {"restored": model.predict(points)}, default=lambda x: x.ravel().tolist()))
