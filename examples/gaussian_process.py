"""Fit a Gaussian process by maximum likelihood, and take error bars on its parameters from the Hessian."""

import numpy as np
import scipy.optimize
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import autograd_lite as ag

NAMES, TRUTH = ["amplitude", "length", "noise"], np.array([1.5, 0.7, 0.2])

rng = np.random.default_rng(0)
x = np.sort(rng.uniform(0, 30, 200))


def covariance(amplitude, length, noise):
    return amplitude**2 * np.exp(-0.5 * ((x[:, None] - x) / length) ** 2) + noise**2 * np.eye(len(x))


y = np.linalg.cholesky(covariance(*TRUTH)) @ rng.standard_normal(len(x))


def negative_log_likelihood(logs):
    root = np.linalg.cholesky(covariance(*np.exp(logs)))
    white = ag.solve_triangular(root, y, lower=True)
    return 0.5 * white @ white + np.sum(np.log(np.diag(root))) + 0.5 * len(x) * np.log(2 * np.pi)


fit = scipy.optimize.minimize(ag.value_and_grad(negative_log_likelihood), np.zeros(3), jac=True, method="L-BFGS-B")

# Near its peak the likelihood is a Gaussian, whose covariance is the inverse of the Hessian.
errors = np.sqrt(np.diag(np.linalg.inv(ag.hessian(negative_log_likelihood)(fit.x))))
for name, true, fitted, error in zip(NAMES, TRUTH, np.exp(fit.x), errors):
    print(f"{name:10} {fitted:.3f} +/- {fitted * error:.3f}   (true: {true})")

peer = GaussianProcessRegressor(1.0 * kernels.RBF() + kernels.WhiteKernel()).fit(x[:, None], y)
print(f"log likelihood {-fit.fun:.4f}   (scikit-learn: {peer.log_marginal_likelihood_value_:.4f})")
np.testing.assert_allclose(-fit.fun, peer.log_marginal_likelihood_value_, atol=1e-3)
np.testing.assert_array_less(np.abs(fit.x - np.log(TRUTH)), 3 * errors)
