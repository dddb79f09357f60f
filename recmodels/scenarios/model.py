"""A fitted scenario as a `Model`, so that it shares retrieval, rules and evaluation with the main list."""

from torch import Tensor

from recmodels.data.histories import Histories
from recmodels.ranking.examples import Features
from recmodels.ranking.model import FitContext, FitResult, Model
from recmodels.ranking.reranker import Reranker
from recmodels.ranking.reranking import RerankedScores
from recmodels.ranking.scores import ScoreMatrix
from recmodels.ranking.settings import ModelSettings
from recmodels.scenarios.scenario import Scenario

FIRST_STAGE_KEY = "first_stage"


class ScenarioModel(Model[ModelSettings]):
    """The candidates of `scenario` in the order of `reranker` or, with `is_baseline`, its baseline."""

    def __init__(
        self, scenario: Scenario, reranker: Reranker | None = None, is_baseline: bool = False
    ) -> None:
        super().__init__(ModelSettings(), {})
        self.scenario, self.reranker, self.is_baseline = scenario, reranker, is_baseline

    @classmethod
    def fit(cls, settings: ModelSettings, context: FitContext) -> FitResult:
        raise TypeError("a ScenarioModel wraps a fitted Scenario: use evaluate_scenario and Scenario.fit")

    def build_scores(self, histories: Histories) -> ScoreMatrix:
        if self.is_baseline:
            return self.scenario.build_baseline(histories)
        first_stage = self.scenario.build_candidates(histories)
        if (reranker := self.reranker) is None:
            return first_stage

        def rerank(candidates: Tensor) -> Tensor:
            return reranker.score(build_features(self.scenario, histories, first_stage, candidates))

        return RerankedScores(histories, first_stage, rerank, self.scenario.depth)


def build_features(
    scenario: Scenario, queries: Histories, first_stage: ScoreMatrix, candidates: Tensor
) -> Features:
    """Return the features of `scenario` and the first stage's score, which is -inf for padding and becomes 0."""
    scores = first_stage.gather(candidates).nan_to_num(neginf=0)
    return {FIRST_STAGE_KEY: scores, **scenario.build_features(queries, candidates)}
