"""The content of a run's report."""

import polars as pl

from recmodels.data.log import Log
from recmodels.gate import Verdict
from recmodels.lake.artifacts import Artifact
from recmodels.lake.releases import Release
from recmodels.pipeline.ingestion.ingest import read_catalogue
from recmodels.pipeline.model_selection.selection import ModelSelection
from recmodels.pipeline.publishing.comparison import compare_with_live
from recmodels.pipeline.recommendation.candidate import ReleaseCandidate
from recmodels.pipeline.run import Run
from recmodels.pipeline.stages import STAGES
from recmodels.ranking.search_policy import MIN_RECALL, RECALL_SAMPLE_SIZE, SearchReport
from recmodels.report import Report, ScenarioSection, build_plots
from recmodels.scenarios.spec import MAIN


def build_report(
    run: Run,
    candidate: ReleaseCandidate,
    selection: ModelSelection,
    verdict: Verdict,
    baseline: Release | None,
    incumbent: Artifact | None,
) -> Report:
    """Return the report, and display its plots. `baseline` and `incumbent` are those of the gate."""
    comparison = compare_with_live(run, selection, candidate, baseline, incumbent) if baseline else None
    source, model, fits = candidate.inputs.source, candidate.inputs.model, selection.fits
    edge_facts = (fitted.features["edges"].facts for fitted in (*fits, model) if "edges" in fitted.features)
    timings = [timing for timing in run.journal.read_timings() if timing.stage in STAGES]
    contender_names = {spec.name for spec in selection.contenders}
    content = Report(
        data=source.facts,
        split=selection.split.facts,
        results=selection.results,
        earlier_rows=selection.earlier_rows,
        run_notes=[*selection.notes, *_describe_search(candidate)],
        winner=model.spec.name,
        contender_count=len(contender_names & {fitted.spec.name for fitted in fits}),
        verdict=verdict,
        live=comparison,
        log=Log.load(model.log.directory),
        lists=candidate.main.read_lists(),
        rule_costs=candidate.evaluations.get_rule_costs(MAIN),
        scenarios=[_describe_scenario(candidate, name) for name in run.settings.scenarios],
        catalogue=read_catalogue(source / "catalogue"),
        rejected=pl.read_parquet(source.directory / "rejected" / "rejected.parquet", glob=False),
        fits={fitted.spec.name: fitted.artifact.facts for fitted in fits},
        refits={name: fitted.artifact.facts for name, fitted in model.collect_fits().items()},
        edges=next(edge_facts, None),
        timings=sorted(timings, key=lambda timing: STAGES.index(timing.stage)),
    )
    for plot in build_plots(content):
        run.executor.show_image(plot.key, plot.title, plot.uri)
    return content


def _describe_scenario(candidate: ReleaseCandidate, name: str) -> ScenarioSection:
    ranked, evaluations = candidate.scenarios[name], candidate.evaluations
    results = evaluations.load_results(name)
    winner = results[evaluations.is_baseline(name)].name if results else ""
    return ScenarioSection(
        name, ranked.spec, ranked.read_lists(), results, winner, evaluations.get_rule_costs(name)
    )


def _describe_search(candidate: ReleaseCandidate) -> list[tuple[str, str]]:
    """Return a note for each approximate search that ranked a shard of `candidate`."""
    notes = []
    for index, shard in enumerate(candidate.main.shards):
        for recall, candidate_count in map(SearchReport._make, shard.facts["searches"]):
            note = f"No approximate search reached a recall of {MIN_RECALL:.0%}, so the search was exact."
            if candidate_count:
                note = (
                    f"Approximate search found {recall:.1%} of the exact lists' items for {RECALL_SAMPLE_SIZE} "
                    f"sampled users, with {candidate_count} candidates per source."
                )
            notes.append((f"lists, shard {index + 1}", note))
    return notes
