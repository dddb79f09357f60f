"""The gate's inputs: the release candidate and the live release."""

from collections.abc import Sequence
from dataclasses import replace

from recmodels.data.log import Log
from recmodels.errors import InputError
from recmodels.evaluation.results import Result
from recmodels.gate import LiveRelease, Proposal, ScenarioProposal, Verdict, run_gate
from recmodels.lake.artifacts import Artifact
from recmodels.lake.releases import Release
from recmodels.pipeline.ingestion.ingest import read_catalogue
from recmodels.pipeline.recommendation.candidate import ReleaseCandidate
from recmodels.pipeline.run import Run, logger
from recmodels.scenarios.spec import MAIN
from recmodels.serving.bundle import Bundle
from recmodels.serving.recommender import Recommender


def check_candidate(
    run: Run,
    candidate: ReleaseCandidate,
    result_artifacts: Sequence[Artifact],
    live: Release | None,
    incumbent: Artifact | None,
) -> Verdict:
    """Return the gate's verdict. `incumbent` is the result of the settings of `live` on this run's split."""
    inputs, evaluations = candidate.inputs, candidate.evaluations
    scenarios = [
        ScenarioProposal(
            name,
            ranked.spec,
            ranked.read_lists(),
            ranked.shards[0].facts["candidates"],
            evaluations.load_results(name),
            evaluations.is_baseline(name),
        )
        for name, ranked in candidate.scenarios.items()
        if name != MAIN
    ]
    proposal = Proposal(
        events=Log.load((inputs.source / "log").directory),
        log=Log.load(inputs.model.log.directory),
        catalogue=read_catalogue(inputs.source / "catalogue"),
        lists=candidate.main.read_lists(),
        scenarios=scenarios,
        data=run.settings.data,
        filters=run.settings.lists,
        winner=inputs.model.spec.name,
        results=[Result.load(artifact.directory) for artifact in result_artifacts],
        incumbent=Result.load(incumbent.directory) if incumbent else None,
    )
    if live is None:
        return run_gate(proposal, None, run.settings.gate)
    baseline = load_live_release(live)
    if baseline.filters.model_dump() != proposal.filters.model_dump():
        # Rank with the live model and the new filters to isolate their effect. The live availability is kept,
        # so that the gate still detects a change in it.
        availability = baseline.catalogue.select("item_id", "available")
        catalogue = proposal.catalogue.drop("available").join(availability, "item_id", "full", coalesce=True)
        listings = candidate.main.listings
        rule_data = replace(inputs.load_rule_data(listings), catalogue=catalogue)
        try:
            lists = Recommender(live.directory, run.device).rank_all_keys(MAIN, rule_data, proposal.filters)
            baseline = replace(baseline, refiltered_lists=lists)
        except InputError as error:  # as after its plug-in was uninstalled
            logger.warning("The live model cannot rank, so its lists keep their old filters: %s", error)
    return run_gate(proposal, baseline, run.settings.gate)


def load_live_release(release: Release) -> LiveRelease:
    bundle, manifest = Bundle(release.directory), release.manifest
    main = bundle.scenarios[MAIN]
    return LiveRelease(
        bundle.log,
        main.lists,
        main.spec.k,
        main.spec.lists,
        recall=manifest.get("recall"),
        catalogue=bundle.catalogue,
        checks=manifest.get("gate", {}).get("checks", ()),
        is_evaluated=manifest.get("evaluated", False),
        scenario_filters=[stored.spec.lists for stored in bundle.scenarios.values() if stored is not main],
    )
