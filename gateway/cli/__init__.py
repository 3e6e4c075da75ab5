"""The `farebox` command."""

import click

from gateway.cli.serve import serve


@click.group()
def main() -> None:
    """Farebox gives every agent, task and team a hard budget."""


main.add_command(serve)
