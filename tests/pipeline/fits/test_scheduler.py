from dataclasses import replace
from threading import Event

from recmodels.pipeline.executor import Executor
from recmodels.pipeline.fits.plan import plan_models
from recmodels.pipeline.model_selection import fitting
from recmodels.pipeline.run import Run


class OverlapRequiringExecutor(Executor):
    """Runs every call on the CPU, and holds the stage `svd` until the fit of `lfm` has finished."""

    def __init__(self):
        self.is_fitted = Event()

    def execute_call(self, call):
        if call.label == "svd":
            assert self.is_fitted.wait(120)
        run, *arguments = call.arguments
        result = replace(call, arguments=(replace(run, device="cpu"), *arguments)).call_function()
        if call.label == "train lfm":
            self.is_fitted.set()
        return result


def test_gpu_run_fits_models_while_host_stages_build(shop):
    run = Run(shop.load_settings("lfm.epochs=2"), "cuda", executor=OverlapRequiringExecutor())
    ingested, specs = fitting.ingest_data(run), plan_models(run, ["graph-mlp", "lfm"], run.settings.by_model)
    split = fitting.split_data(run, ingested)
    fits = fitting.fit_models(run, ingested, split, specs)
    sequential_fits = fitting.fit_models(Run(run.settings, "cpu"), ingested, split, specs)
    assert [fitted.artifact.key for fitted in fits] == [fitted.artifact.key for fitted in sequential_fits]
