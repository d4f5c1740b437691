"""Uses TensorFlow Probability, and prints the results as JSON."""

import json
import sys

import numpy as np
import setuptools  # noqa: F401  It provides distutils, also when it is only on PYTHONPATH.
import tensorflow as tf
import tensorflow_probability as tfp

tfd, tfb = tfp.distributions, tfp.bijectors
SEED = (1, 2)


def densities():
    covariance = np.array([[2.0, 0.5], [0.5, 1.0]])
    return {
        "gamma": tfd.Gamma(3.0, 2.0).log_prob(1.5),
        "student": tfd.StudentT(4.0, 1.0, 2.0).cdf(2.5),
        "normal": tfd.MultivariateNormalTriL([0.0, 1.0], np.linalg.cholesky(covariance)).log_prob([1.0, 1.0]),
        "dirichlet": tfd.Dirichlet([1.0, 2.0, 3.0]).entropy(),
    }


def sample_gradient():
    concentration = tf.Variable(3.0)
    with tf.GradientTape() as tape:
        mean = tf.reduce_mean(tfd.Gamma(concentration, 2.0).sample(4000, seed=SEED))
    return [mean, tape.gradient(mean, concentration)]


def bijectors():
    chain, x = tfb.Chain([tfb.Softplus(), tfb.Shift(1.0), tfb.Scale(2.0)]), tf.constant([-1.0, 0.5])
    flow = tfb.MaskedAutoregressiveFlow(tfb.AutoregressiveNetwork(2, hidden_units=[4]))
    # The copies keep the bijectors from answering out of their caches.
    back = [each.inverse(each.forward(x).numpy()) for each in (chain, flow)]
    return {"back": back, "log_det": chain.forward_log_det_jacobian(x, 0)}


def distribution_as_argument():
    mean = tf.function(lambda distribution: distribution.mean())
    means = [mean(tfd.Independent(tfd.Normal(tf.constant([loc]), tf.ones(1)), 1)) for loc in (1.0, 2.0)]
    return [*means, [mean.experimental_get_tracing_count()]]


def saved_bijector():
    module = tf.Module()
    module.scale = tfp.util.TransformedVariable(2.0, tfb.Exp())
    module.f = tf.function(lambda x: tfb.Scale(module.scale).forward(x), input_signature=[tf.TensorSpec([])])
    tf.saved_model.save(module, sys.argv[1])
    return tf.saved_model.load(sys.argv[1]).f(3.0)


def posterior():
    @tfd.JointDistributionCoroutineAutoBatched
    def model():
        mean = yield tfd.Normal(0.0, 1.0)
        yield tfd.Sample(tfd.Normal(mean, 1.0), 3)

    hamiltonian = tfp.mcmc.HamiltonianMonteCarlo(lambda mean: model.log_prob(mean, [1.0, 2.0, 3.0]), 0.3, 3)
    kernel = tfp.mcmc.SimpleStepSizeAdaptation(hamiltonian, 20)
    run = tf.function(tfp.mcmc.sample_chain, autograph=False)
    draws = run(60, tf.zeros(100), kernel=kernel, num_burnin_steps=30, trace_fn=None, seed=SEED)
    return [tf.reduce_mean(draws), tf.math.reduce_std(draws)]


def validation():
    try:
        tfd.Normal(0.0, -1.0, validate_args=True)
    except tf.errors.InvalidArgumentError as error:
        return error.message


PARTS = densities, sample_gradient, bijectors, distribution_as_argument, saved_bijector, posterior, validation
print(json.dumps({part.__name__: part() for part in PARTS}, default=lambda x: x.numpy().tolist()))
