from tests.shop import run_command


def test_tune_command_runs_flow(shop, up):
    result = run_command("recmodels", "tune", "--config", shop.config, "--trials=2", PREFECT_API_URL=up.url)
    assert (result.returncode, result.stdout[:13]) == (0, "svd: 2 trials"), result.stderr
