"""A generator of synthetic shop logs: `python -m recmodels.data.demo DIRECTORY`.

Each session takes place in one of the user's three preferred item clusters. For each event, `CANDIDATE_COUNT`
items of that cluster are sampled by popularity, and the one with the highest sum of latent affinity and
seasonal score is chosen. A fraction of the events are instead the complement of the previous item.

The command then extends these purchases to a shop for all seven list types, unless it is given `--plain`.
"""

import argparse
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl

from recmodels.data.demo_extension import extend_shop
from recmodels.data.histories import DAY, Array
from recmodels.data.log import TIME

DEPARTMENTS = {
    "Kitchen": ("Teapot", "Skillet", "Bread Bin", "Salad Bowl", "Pepper Mill"),
    "Garden": ("Planter", "Watering Can", "Bird Feeder", "Trowel", "Lantern"),
    "Stationery": ("Notebook", "Fountain Pen", "Desk Tidy", "Planner", "Pencil Case"),
    "Outdoors": ("Rucksack", "Flask", "Hammock", "Compass", "Camp Stool"),
    "Toys": ("Kite", "Jigsaw", "Spinning Top", "Train Set", "Puppet"),
    "Bathroom": ("Towel", "Soap Dish", "Bath Mat", "Mirror", "Robe"),
    "Lighting": ("Desk Lamp", "Candle", "Night Light", "Lampshade", "Torch"),
    "Music": ("Ukulele", "Headphones", "Metronome", "Harmonica", "Record Crate"),
    "Pets": ("Dog Lead", "Cat Bed", "Food Bowl", "Chew Toy", "Collar"),
    "Clothing": ("Scarf", "Cardigan", "Raincoat", "Beanie", "Apron"),
}
STYLES = ("Rustic", "Modern", "Classic", "Pocket", "Deluxe", "Nordic", "Vintage", "Everyday")
COLOURS = ("Red", "Sage", "Navy", "Ochre", "Ivory", "Slate", "Coral", "Teal")
END = datetime(2025, 7, 1, tzinfo=UTC)
CANDIDATE_COUNT = 8
MEAN_SESSION_LENGTH = 3
COMPLEMENT_FRACTION = 0.2
CHUNK_SIZE = 2**15
MINIMUM_ARGUMENTS = {"users": 1, "items": 1, "events": 1, "days": 1, "seed": 0}

CONFIG_TEMPLATE = """\
# A generated shop: all users, items and purchases are synthetic.
name = "generated-shop"
sources = ["{events}"]
output = "lists.csv"

[data]
catalogue = "catalogue.csv"
"""
SCENARIOS_CONFIG = """\
event = "event"
target_events = ["purchase"]
basket = "order_id"

[scenarios.reorder]
type = "buy-again"
k = 10
output = "reorder.csv"

[scenarios.new-arrivals]
type = "cold-start"
k = 5
output = "new-arrivals.csv"
reasons = true

[scenarios.similar]
type = "similar-items"
k = 10
output = "similar.csv"
group_column = "product_group"

[scenarios.add-ons]
type = "bought-together"
k = 5
output = "add-ons.csv"
where = "price < 50"

[scenarios.trending]
type = "trending"
k = 10
output = "trending.csv"

[scenarios.campaign]
type = "audience"
k = 50
output = "campaign.csv"
"""


def write_demo(
    directory: Path,
    users: int = 2000,
    items: int = 600,
    events: int = 50_000,
    days: int = 180,
    seed: int = 0,
    file_format: str = "csv",
    has_scenarios: bool = False,
) -> Path:
    """Write `events.csv` (or `.parquet`), `catalogue.csv` and `config.toml`, and return the config's path."""
    log, catalogue = generate_shop(users, items, events, days, seed)
    config = CONFIG_TEMPLATE.format(events=f"events.{file_format}")
    if has_scenarios:
        log, catalogue = extend_shop(log, catalogue, seed)
        config += SCENARIOS_CONFIG
    directory.mkdir(parents=True, exist_ok=True)
    if file_format == "csv":
        log.write_csv(directory / "events.csv", datetime_format="%Y-%m-%dT%H:%M:%SZ")
    else:
        log.write_parquet(directory / "events.parquet")
    catalogue.write_csv(directory / "catalogue.csv")
    (directory / "config.toml").write_text(config)
    return directory / "config.toml"


def generate_shop(
    users: int = 2000, items: int = 600, events: int = 50_000, days: int = 180, seed: int = 0
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the events (`user_id`, `item_id`, `time`), sorted by time, and the catalogue."""
    rng = np.random.default_rng(seed)
    shop = _ShopModel(rng, users, items, days)
    is_session_start = rng.random(events) < 1 / MEAN_SESSION_LENGTH
    is_session_start[0] = True
    session_indices = np.cumsum(is_session_start) - 1
    session_offsets = np.arange(events) - np.flatnonzero(is_session_start)[session_indices]

    activity = rng.lognormal(0, 0.8, users)
    session_counts = rng.multinomial(session_indices[-1] + 1, activity / activity.sum())
    session_users = np.repeat(np.arange(users), session_counts)
    first_days = np.maximum(rng.uniform(-days, days * 0.95, users), 0)
    session_days = rng.uniform(first_days[session_users], days)
    preference_ranks = rng.choice(3, len(session_users), p=[0.6, 0.25, 0.15])
    session_clusters = shop.preferred_clusters[session_users, preference_ranks]

    item_chunks = [
        shop.sample_items(session_users[chunk], session_clusters[chunk], session_days[chunk])
        for chunk in np.split(session_indices, range(CHUNK_SIZE, events, CHUNK_SIZE))
    ]
    item_indices = np.concatenate(item_chunks)
    complement_indices = np.flatnonzero(~is_session_start & (rng.random(events) < COMPLEMENT_FRACTION))
    item_indices[complement_indices] = shop.complements[item_indices[complement_indices - 1]]

    session_starts = (session_days[session_indices] - days) * (DAY / 1e6) + END.timestamp()
    times = (session_starts.astype(np.int64) + 60 * session_offsets) * 10**6
    catalogue = shop.build_catalogue()
    user_ids = _format_ids("user-", np.arange(users))
    log = pl.DataFrame({"user": session_users[session_indices], "item": item_indices, "time": times})
    log = log.sort("time", maintain_order=True)
    return log.select(
        user_id=user_ids.gather(log["user"]),
        item_id=catalogue["item_id"].gather(log["item"]),
        time=pl.col("time").cast(TIME),
    ), catalogue


class _ShopModel:
    """The generative model. Item `i` is in cluster `i % cluster_count`, and popularity decreases with `i`."""

    def __init__(self, rng: np.random.Generator, users: int, items: int, days: int) -> None:
        self.rng, self.item_count = rng, items
        self.cluster_count = min(items, max(len(DEPARTMENTS), items // 500))
        self.item_factors = rng.standard_normal((items, len(STYLES)), np.float32)
        self.user_factors = rng.standard_normal((users, len(STYLES)), np.float32)
        scores = self.user_factors @ rng.standard_normal((len(STYLES), self.cluster_count), np.float32)
        order = np.argsort(-scores - 2 * rng.gumbel(size=scores.shape))
        self.preferred_clusters = order[:, np.arange(3) % self.cluster_count]
        self.peak_days = rng.uniform(0, days * 1.1, items).astype(np.float32)
        self.seasonal_amplitudes = np.where(rng.random(items) < 0.3, 8, 0).astype(np.float32)
        self.season_days = days / 10
        item_clusters = np.arange(items) % self.cluster_count
        self.complements = self._get_items_at_quantiles(item_clusters, rng.random(items))

    def sample_items(self, users: Array, clusters: Array, days: Array) -> Array:
        """Return one item index for each entry of `users`, `clusters` and `days`; shape (events,)."""
        quantiles = self.rng.random((len(clusters), CANDIDATE_COUNT), np.float32) ** 2
        candidates = self._get_items_at_quantiles(clusters[:, None], quantiles)
        item_factors = self.item_factors.take(candidates, 0)
        affinities = np.einsum("ngd,nd->ng", item_factors, self.user_factors.take(users, 0))
        days_from_peak = np.abs(self.peak_days.take(candidates) - days[:, None].astype(np.float32))
        seasonality = np.exp(-(days_from_peak / self.season_days)) - 0.25
        scores = affinities + self.seasonal_amplitudes.take(candidates) * seasonality
        return candidates[np.arange(len(candidates)), scores.argmax(1)]

    def _get_items_at_quantiles(self, clusters: Array, quantiles: Array) -> Array:
        """Return the item at the relative popularity rank `quantiles`, in [0, 1), of each of `clusters`."""
        cluster_sizes = (self.item_count - clusters + self.cluster_count - 1) // self.cluster_count
        return clusters + self.cluster_count * (quantiles * cluster_sizes).astype(np.int64)

    def build_catalogue(self) -> pl.DataFrame:
        names = list(DEPARTMENTS)
        departments = np.arange(self.item_count) % self.cluster_count % len(DEPARTMENTS)
        titles = [
            f"{STYLES[style]} {self.rng.choice(COLOURS)} {self.rng.choice(DEPARTMENTS[names[department]])}"
            for style, department in zip(self.item_factors.argmax(1), departments, strict=True)
        ]
        return pl.DataFrame(
            {
                "item_id": _format_ids("item-", self.rng.permutation(self.item_count)),
                "title": titles,
                "category": [names[department] for department in departments],
                "available": self.rng.random(self.item_count) > 0.02,
            }
        )


def _format_ids(prefix: str, indices: Array) -> pl.Series:
    return prefix + pl.Series(indices + 1).cast(pl.String).str.zfill(len(str(len(indices))))


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a generated shop log, its catalogue and a config.")
    parser.add_argument("directory", type=Path)
    for name in MINIMUM_ARGUMENTS:
        parser.add_argument(f"--{name}", type=int, default=argparse.SUPPRESS)
    parser.add_argument("--format", choices=("csv", "parquet"), default="csv")
    parser.add_argument(
        "--plain", dest="has_scenarios", action="store_false", help="write only purchases, for one list"
    )
    arguments = vars(parser.parse_args())
    for name, minimum in MINIMUM_ARGUMENTS.items():
        if arguments.get(name, minimum) < minimum:
            parser.error(f"--{name} must be at least {minimum}, got {arguments[name]}")
    output_format = arguments.pop("format")
    config = write_demo(**arguments, file_format=output_format)
    print(f"Wrote a generated shop log (synthetic data). Run it: recmodels run --config {config}")


if __name__ == "__main__":
    main()
