"""Random command sequences: the output always equals the live lists, and no user file changes."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from recmodels.lake.releases import Dataset
from tests.project import CONFIG, ITEMS, Project

FOREIGN_NAMES = (f"artifacts/{32 * 'a'}/model.pkl", "reports/shop/notes.html", "datasets/shop/export.csv")
EXPERIMENT_FLAGS = "--k 1 --set keep.releases=1"


class ProductionMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.temporary = TemporaryDirectory()
        self.project = Project.create(Path(self.temporary.name) / "0")
        self.sold_out, self.pending_sold_out, self.original_files = set(), set(), {}

    def teardown(self):
        self.temporary.cleanup()

    @property
    def dataset(self):
        return Dataset(self.project.lake, "shop")

    @initialize(lake_name=st.sampled_from([".", "data_lake"]))
    def create_project(self, lake_name):
        project, self.lake_name = self.project, lake_name
        project.config.write_text(f"lake = '{lake_name}'\n{CONFIG}")
        project.lake = project.directory / lake_name
        for name in FOREIGN_NAMES:
            (project.lake / name).parent.mkdir(parents=True)
            (project.lake / name).write_text("user data")
        project.publish_days(2)

    def check_command(self, command, exit_code=0, changes_production=True):
        """Run `command`, and assert that it changed no foreign file. Returns its output."""
        project, live = self.project, self.dataset.get_live_release()
        foreign = [project.config, project.catalogue, *project.list_log_files()]
        foreign += [project.lake / name for name in FOREIGN_NAMES]
        expected = {path: path.read_bytes() for path in foreign} | self.original_files
        text = project.run_cli(command, exit_code)
        assert {path: path.read_bytes() for path in expected} == expected
        assert changes_production or self.dataset.get_live_release() == live
        return text

    @rule(has_new_day=st.booleans(), flags=st.sampled_from(["", "--output once.parquet"]))
    def run_pipeline_command(self, has_new_day, flags):
        if has_new_day:
            self.project.add_day()
        self.check_command(f"run --config shop.toml {flags}")
        self.sold_out = self.pending_sold_out

    @rule()
    def rerun_publish(self):
        self.check_command(f"run --lake {self.lake_name} --name shop --rerun publish")
        self.sold_out = self.pending_sold_out

    @rule(
        flags=st.sampled_from(
            ["--no-publish", "--no-publish --output dry.csv", "--until split", "--name other"]
        )
    )
    def run_experiment(self, flags):
        self.check_command(f"run --config shop.toml {EXPERIMENT_FLAGS} {flags}", changes_production=False)

    @rule(source=st.sampled_from(["log/2024-01-01.csv", "absent.csv"]))
    def run_on_bad_log(self, source):
        self.check_command(f"run --config shop.toml {EXPERIMENT_FLAGS} {source}", exit_code=1)
        self.sold_out = self.pending_sold_out

    @rule(output=st.sampled_from(["lists.csv", "items.csv", "log/2024-01-01.csv"]))
    def query_into_protected_file(self, output):
        self.check_command(
            f"recommend user-1 --config shop.toml --output {output}", 1, changes_production=False
        )

    @rule(sold_out=st.sets(st.sampled_from(ITEMS[-6:]), min_size=1, max_size=2))
    def change_stock(self, sold_out):
        self.project.write_catalogue(sold_out)
        self.pending_sold_out = sold_out

    @rule(index=st.none() | st.integers(0, 9))
    def roll_back_release(self, index):
        releases = self.dataset.list_releases()
        flags = "" if index is None else f"--to {releases[index % len(releases)].name}"
        has_target = flags or self.dataset.get_live_release().manifest["previous"] in [
            release.name for release in releases
        ]
        self.check_command(
            f"rollback --lake {self.lake_name} --name shop {flags}", 0 if has_target else 1, has_target
        )
        if has_target:
            self.sold_out = self.pending_sold_out

    @rule(flags=st.sampled_from(["", "--keep 1"]))
    def clean_lake(self, flags):
        releases = self.dataset.list_releases()
        self.check_command(f"clean --lake {self.lake_name} {flags}", changes_production=False)
        assert flags or set(releases[-7:]) <= set(self.dataset.list_releases())

    @rule(keeps_original=st.booleans())
    def relocate_project(self, keeps_original):
        original = self.project
        directory = original.directory.with_name(str(int(original.directory.name) + 1))
        (shutil.copytree if keeps_original else shutil.move)(original.directory, directory)
        self.original_files |= original.read_files()
        self.project = Project(directory)
        self.project.lake = directory / self.lake_name

    @invariant()
    def check_output(self):
        self.project.assert_output_is_live("shop")
        lists = self.project.read_output()
        assert lists["rank"].max() == 3
        assert self.sold_out.isdisjoint(lists["item_id"])


TestProduction = ProductionMachine.TestCase
TestProduction.settings = settings(
    max_examples=8,
    stateful_step_count=20,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
