"""python -m tests.chaos --calls 100000 --faults 100 --seed 1"""

import sys
import tempfile
from pathlib import Path

import click

from tests.chaos.run import run


@click.command()
@click.option("--calls", default=100_000, show_default=True, help="At least this many reach the provider.")
@click.option("--faults", default=100, show_default=True)
@click.option("--seed", default=1, show_default=True, help="Fixes the faults, their order and the requests.")
@click.option(
    "--min-replicas", default=1, show_default=True, help="0 is unsafe, and shows what is then lost."
)
def main(**options):
    """Drive three replicas through faults, then check the provider's bill against the ledger and the caps."""
    with tempfile.TemporaryDirectory() as folder:
        figures, problems = run(Path(folder), **options, report=lambda line: click.echo(line, err=True))
    for name, value in figures.items():
        click.echo(f"{name}: {value}")
    click.echo("\n".join(f"FAILED: {problem}" for problem in problems[:50]) or "Every check passed.")
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
