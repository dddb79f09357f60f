import pytest
import yaml

from recmodels.errors import InputError
from recmodels.flows.cli.arguments import build_flow_parameters
from recmodels.flows.cli.deployments import build_deployment_config
from recmodels.flows.cli.main import build_parser
from recmodels.pipeline.stages import STAGES
from recmodels.settings import Settings
from tests.shop import ROOT


def build_deployments(*flags):
    parameters = build_flow_parameters(build_parser().parse_args(["up", *map(str, flags)]))
    return {
        deployment["name"]: deployment for deployment in build_deployment_config(parameters)["deployments"]
    }


def test_prefect_yaml_has_rerun_deployment_per_stage():
    deployments = yaml.safe_load((ROOT / "prefect.yaml").read_text())["deployments"]
    reruns = {
        entry["name"]: entry["parameters"]["rerun"]
        for entry in deployments
        if entry["name"].startswith("rerun")
    }
    assert reruns == {f"rerun-{stage}": [stage] for stage in STAGES}


def test_nightly_schedule_uses_configured_time_and_timezone(shop):
    timezone_override = "schedule.timezone=Asia/Kolkata"
    nightly = build_deployments(
        "--config", shop.config, "--set", "schedule.at=03:30", "--set", timezone_override
    )["nightly"]
    assert nightly["schedules"] == [{"slug": "nightly", "cron": "30 3 * * *", "timezone": "Asia/Kolkata"}]


def test_only_nightly_deployment_receives_setting_overrides(shop):
    deployments = build_deployments(shop.log_file, "--k", 3, "--set", f"lake={shop.lake}")
    assert Settings.load(None, deployments["nightly"]["parameters"]["overrides"]).k == 3
    dataset_parameters = {"lake": str(shop.lake), "name": Settings.load(sources=[shop.log_file]).dataset}
    assert deployments["rerun-svd"]["parameters"] == dataset_parameters | {
        "like_last_run": True,
        "rerun": ["svd"],
    }
    assert deployments["rollback"]["parameters"] == dataset_parameters
    assert deployments["clean"]["parameters"] == {"lake": str(shop.lake)}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("schedule.cron=often", "schedule: .*cron"),
        ("schedule.timezone=Mars/Olympus", "schedule.timezone"),
        ("data.user={{ name }}", "template placeholder"),
    ],
)
def test_deployment_config_rejects_invalid_schedule_or_placeholder(shop, override, message):
    with pytest.raises(InputError, match=message):
        build_deployments(shop.log_file, "--set", override)
