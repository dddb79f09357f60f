"""The scorers of a loaded release. Each is built on first use, which imports torch."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from recmodels.data.catalogue import complete_catalogue
from recmodels.scenarios.rules import RuleData
from recmodels.scenarios.spec import MAIN, ScenarioSettings, ScenarioSpec
from recmodels.scenarios.storage import SavedScenario
from recmodels.serving.bundle import Bundle, StoredScenario

if TYPE_CHECKING:
    from recmodels.scenarios.lister import Lister
    from recmodels.scenarios.scenario import ScenarioContext


class Listers:
    """Only the main scenario runs on `device`. The others run on the CPU."""

    def __init__(self, bundle: Bundle, device: str) -> None:
        self._bundle, self._device = bundle, device
        self._listers: dict[StoredScenario, Lister] = {}
        self._contexts: dict[str, ScenarioContext] = {}

    def get_lister(self, stored: StoredScenario) -> "Lister":
        if stored not in self._listers:
            rule_data = RuleData(self._bundle.catalogue, self._bundle.users_table, listings=stored.listings)
            self._listers[stored] = self.build_lister(stored.spec, stored.fit, rule_data)
        return self._listers[stored]

    def index_main_lister(self) -> None:
        """Make the main scenario's queries use approximate search, if the catalogue is large."""
        from recmodels.serving.indexed_model import index_lister

        main = self._bundle.scenarios[MAIN]
        self._listers[main] = index_lister(self.get_lister(main))

    def build_lister(self, spec: ScenarioSpec, fit: SavedScenario | None, rule_data: RuleData) -> "Lister":
        from recmodels.scenarios.lister import Lister

        context = self._get_context("cpu" if fit else self._device)
        context = replace(context, catalogue=complete_catalogue(rule_data.catalogue))
        return Lister.from_saved(spec, context, rule_data, fit, self._bundle.new_item_fit)

    @cached_property
    def default_similar_items(self) -> "Lister":
        """`similar-items` without a reranker, under the main scenario's rules."""
        from recmodels.scenarios.model import ScenarioModel

        main = self._bundle.scenarios[MAIN].spec
        settings = ScenarioSettings(type="similar-items", frequency_cap=None, new_item_slots=0)
        spec, context = settings.resolve_spec(main.lists, main.k), self._get_context("cpu")
        scenario_class = spec.traits.load_class()
        scenario = scenario_class(context, scenario_class.fit(context))
        rule_data = RuleData(self._bundle.catalogue, self._bundle.users_table)
        return replace(
            self.build_lister(spec, None, rule_data), scenario=scenario, model=ScenarioModel(scenario)
        )

    def _get_context(self, device: str) -> "ScenarioContext":
        from recmodels.scenarios.scenario import ScenarioContext, list_item_ids

        if device not in self._contexts:
            log, catalogue = self._bundle.log, self._bundle.catalogue
            model, trending = (
                self._bundle.model.build_model(device),
                self._bundle.trending.build_model(device),
            )
            self._contexts[device] = ScenarioContext(
                log, catalogue, list_item_ids(log, catalogue), model, trending=trending
            )
        return self._contexts[device]
