import numpy as np
import torch

from recmodels.models.neighbours.knn_gbdt import KnnGBDT, KnnGBDTSettings


def test_stored_trees_match_scikit_learn_decision_function(monkeypatch):
    from sklearn.ensemble import GradientBoostingClassifier

    classifiers, fit = [], GradientBoostingClassifier.fit
    monkeypatch.setattr(
        GradientBoostingClassifier, "fit", lambda self, *a: classifiers.append(self) or fit(self, *a)
    )
    features = np.random.default_rng(0).normal(size=(500, 6)).astype(np.float32)
    state = KnnGBDT.fit_classifier(KnnGBDTSettings(), features, features[:, 0] * features[:, 1] > 0.2, seed=0)
    actual = KnnGBDT(KnnGBDTSettings(), state).predict_log_odds(torch.from_numpy(features)).numpy()
    assert np.ptp(actual - classifiers[0].decision_function(features)) < 1e-4 < 1 < np.ptp(actual)
