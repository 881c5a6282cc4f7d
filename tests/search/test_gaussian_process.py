import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

from tune.search.gaussian_process import NOISE, GaussianProcess


@pytest.mark.parametrize("scale", [0, 1, 30])
def test_it_agrees_with_scikit_learn(scale):
    random = np.random.default_rng(0)
    known, values, lengths = random.random((40, 3)), scale * random.normal(size=40), np.array([0.3, 0.8, 2.0])
    known[1] = known[0]
    asked = np.vstack([random.random((9, 3)), known[:1]])
    theirs = GaussianProcessRegressor(Matern(lengths, nu=2.5), alpha=NOISE, optimizer=None).fit(known, values)
    ours = GaussianProcess(known, values, lengths)
    np.testing.assert_allclose(ours.predict(asked), theirs.predict(asked, return_std=True), atol=1e-9)
    constant = len(known) / 2 * np.log(2 * np.pi)
    assert ours.log_likelihood - constant == pytest.approx(theirs.log_marginal_likelihood_value_)
