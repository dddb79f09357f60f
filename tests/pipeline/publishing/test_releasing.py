"""The comparison with the settings of the live release."""

import shutil

from recmodels.lake.releases import Dataset
from recmodels.models.blend.format_1 import LEARNED_SETTINGS
from tests.shop import ROOT


def test_incumbent_with_format_1_blend_settings_is_compared(shop):
    shutil.copytree(ROOT / "tests" / "serving" / "format-1", shop.lake)
    stored_settings = Dataset(shop.lake, "shop").get_live_release().manifest["models"]["blend"]
    assert stored_settings.keys() >= set(LEARNED_SETTINGS)

    shop.run_pipeline(force=True)  # the stored release has another log, so the data checks fail

    checks = shop.dataset.get_live_release().manifest["gate"]["checks"]
    outcomes = {check["name"]: check["outcome"] for check in checks}
    assert outcomes["Quality against the live settings"] != "skipped"
