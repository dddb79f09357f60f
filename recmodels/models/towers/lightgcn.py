"""LightGCN: linear propagation of embeddings over the user-item graph."""

from recmodels.models.towers.propagation import LeftTower, PropagationModel, PropagationSettings
from recmodels.ranking.model import FitContext, FitResult


class LightGCNSettings(PropagationSettings):
    pass


class LightGCN(PropagationModel[LightGCNSettings]):
    """score(u, i) = E_u . E_i, with E = sum_l w_l A^l E_0 (He et al., SIGIR 2020).

    A is the normalized adjacency matrix, and E has shape (users + items, dimensions). With `cosine`, the score
    is proportional to cos(E_u, E_i) * degree_i^popularity / temperature.
    """

    Settings = LightGCNSettings

    @classmethod
    def fit(cls, settings: LightGCNSettings, context: FitContext) -> FitResult:
        return cls.fit_network(LeftTower, settings, context)
