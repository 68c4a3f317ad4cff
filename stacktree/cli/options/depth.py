"""How far below Python to look."""

from __future__ import annotations

import click

from stacktree.cli.options.bundles import bundle
from stacktree.fanout import Depth
from stacktree.model.errors import UsageError


@bundle(
    "depth",
    click.option(
        "--native",
        is_flag=True,
        help="Add C and C++ frames for the suspects and one rank of each class. Pauses them for about a second.",
    ),
    click.option("--gdb", is_flag=True, help="Like --native, and also read ranks and threads that are not Python."),
    click.option(
        "--cuda-gdb",
        is_flag=True,
        help="Like --native, and also show GPU kernels. Pauses the ranks for seconds, and runs driver code in them.",
    ),
    click.option("--all-ranks", is_flag=True, help="Use --native, --gdb or --cuda-gdb on every rank."),
    click.option(
        "--ras",
        is_flag=True,
        help="Ask NCCL's RAS service for collective counts and lost peers. Needs NCCL 2.28.7 or newer. "
        "In NCCL 2.26.2 to 2.28.9 a query can crash a rank. That is known only of text queries, "
        "and stacktree asks for JSON.",
    ),
)
def depth_options(native: bool, gdb: bool, cuda_gdb: bool, all_ranks: bool, ras: bool) -> Depth:
    depth = Depth(native, gdb, cuda_gdb, all_ranks, ras)
    if all_ranks and not depth.pauses:
        raise UsageError("--all-ranks does nothing by itself.", "Add --native, --gdb or --cuda-gdb.")
    return depth
