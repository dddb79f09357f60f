from tests.shop import run_command


def test_reproduce_command_runs_flow(shop, up):
    arguments = "reproduce", "graph-mlp", "--config", shop.config, "--seeds=1", "--output=out"
    arguments += "--only=svd", "--only=baselines", "--k=7", "--model=ease"
    result = run_command("recmodels", *arguments, cwd=shop.directory, PREFECT_API_URL=up.url)
    assert result.returncode == 0, result.stderr
    text = (shop.directory / "out" / "results.md").read_text()
    assert all(cell in text for cell in ("| without | 0.", "| ease | 0.", "| NDCG@7 |"))
    assert "| lda |" not in text
