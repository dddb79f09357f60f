"""The command `export`, which writes the user and item vectors of the live release."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recmodels.flows.cli.arguments import add_command, get_config_path

if TYPE_CHECKING:
    import polars as pl


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "export", _handle_export, "write the live release's user and item vectors")
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("embeddings"),
        metavar="DIR",
        help="the directory (default: embeddings)",
    )
    parser.add_argument(
        "--member", metavar="NAME", help="one member of a blend (default: each that has vectors)"
    )
    parser.add_argument(
        "--format", choices=("parquet", "csv", "tsv", "jsonl"), default="parquet", help="(default: parquet)"
    )


def _handle_export(args: Namespace) -> None:
    import polars as pl

    from recmodels.lake.releases import Release, find_live_directory
    from recmodels.serving.bundle import Bundle
    from recmodels.serving.embeddings import (
        build_item_embeddings,
        build_user_embeddings,
        list_embedding_members,
    )
    from recmodels.settings import Settings
    from recmodels.sinks.destinations import check_not_input, check_not_published
    from recmodels.sinks.files import write_lists

    settings = Settings.load(get_config_path(args), name=args.name, lake=args.lake)
    release = Release(find_live_directory(settings.lake, settings.named_dataset))
    bundle = Bundle(release.directory)
    members = [] if args.member else list_embedding_members(bundle)
    directories = {member: args.output / member for member in members} or {args.member: args.output}
    for member, directory in directories.items():
        for entity, build_embeddings in (("user", build_user_embeddings), ("item", build_item_embeddings)):
            path = directory / f"{entity}_embeddings.{args.format}"
            check_not_input(path, settings.input_patterns, settings.lake)
            check_not_published(path, settings.lake)
            frame = build_embeddings(bundle, member)
            description = f"{len(frame):,} {entity}s, {len(frame['embedding'][0]):,} dimensions"
            frame = _split_vectors(frame) if args.format in ("csv", "tsv") else frame
            directory.mkdir(parents=True, exist_ok=True)
            write_lists(frame.with_columns(release=pl.lit(release.name)), path, [release.lists])
            print(f"{path}: {description}, from {member or bundle.model.name}")


def _split_vectors(frame: "pl.DataFrame") -> "pl.DataFrame":
    """Replace `embedding` with the columns `embedding_0`, `embedding_1` and so on."""
    vectors = frame["embedding"].to_numpy()
    columns = {f"embedding_{index}": column for index, column in enumerate(vectors.T)}
    return frame.drop("embedding").hstack(type(frame)(columns))
