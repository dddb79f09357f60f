"""The deployments of `prefect.yaml`, parameterized for `recmodels up`."""

import re
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import yaml
from prefect.client.schemas.schedules import CronSchedule
from pydantic import ValidationError

from recmodels.errors import InputError
from recmodels.settings import ScheduleSettings, Settings

PLACEHOLDER_PATTERN = r"{{\s*[\w.\-\[\]$]+\s*}}"
"""The template syntax that `prefect deploy` substitutes in parameter values."""


def build_deployment_config(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return the content of `prefect.yaml`, with the schedule and flow parameters set from `parameters`."""
    settings = Settings.load(**parameters)
    _check_no_placeholders(parameters)
    config_settings = Settings.load(parameters["config"])
    lake = parameters["lake"] if settings.lake == config_settings.lake else str(settings.lake)
    name = None if settings.dataset == config_settings.named_dataset else settings.dataset

    # Only flows that read the log take all flags. The others need only locate the lake or the dataset.
    lake_parameters = {"config": parameters["config"], "lake": lake}
    dataset_parameters = lake_parameters | {"name": name}
    log_parameters = {**parameters, "output": None}
    parameters_by_deployment = {
        "nightly": parameters,
        "weekly": log_parameters,
        "papers": log_parameters,
        "clean": lake_parameters,
    }

    config = yaml.safe_load((files("recmodels.flows") / "prefect.yaml").read_text())
    for deployment in config["deployments"]:
        values = deployment["parameters"] | parameters_by_deployment.get(
            deployment["name"], dataset_parameters
        )
        deployment["parameters"] = {key: value for key, value in values.items() if value}
        if deployment["name"] == "nightly":
            deployment["schedules"][0] |= build_nightly_schedule(settings.schedule)
    return config


def _check_no_placeholders(parameters: Mapping[str, Any]) -> None:
    for key, value in parameters.items():
        if match := re.search(PLACEHOLDER_PATTERN, str(value)):
            raise InputError(
                f"parameter '{key}' contains the Prefect template placeholder {match[0]}: "
                "move the value to a --config file"
            )


def build_nightly_schedule(settings: ScheduleSettings) -> dict[str, str]:
    """Return the `cron` and `timezone` of `settings`, or raise `InputError` if Prefect rejects them."""
    cron = settings.cron or f"{settings.at.minute} {settings.at.hour} * * *"
    schedule = {"cron": cron, "timezone": settings.timezone.key}
    try:
        CronSchedule.model_validate(schedule)
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(f"schedule: {cause}") from None
    return schedule
