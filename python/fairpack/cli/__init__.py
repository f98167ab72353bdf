"""The `fairpack` command."""

from importlib import import_module
from typing import Any

import click

from fairpack.about import __version__, simd_level
from fairpack.cli.arguments import warn_of_repeats
from fairpack.cli.failures import reported
from fairpack.cli.passwords import note_urls

# Each is the `command` of the module of that name, with "_" for "-", imported only when needed.
COMMANDS: list[str] = [
    # One a line, in the order of --help.
    "plan",
    "what-if",
    "rebalance",
    "size",
    "replay",
    "sweep",
    "validate",
    "shares",
    "status",
    "events",
    "gc",
    "rescue",
    "fingerprint",
    "bench",
]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name.replace('-', '_')}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        note_urls(args)
        name, command, rest = super().resolve_command(ctx, args)
        if command is not None and not ctx.resilient_parsing:
            warn_of_repeats(command, rest)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        with reported():
            return super().invoke(ctx)


def _show_version(ctx: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted and not ctx.resilient_parsing:
        with reported():
            click.echo(f"fairpack {__version__} (vector level: {simd_level()})")
        ctx.exit()


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version and the vector instructions in use, and exit.",
)
def main() -> None:
    """Plan where jobs run on a cluster, and explain what does not fit.

    \b
    Example:
      fairpack plan --nodes nodes.csv jobs.yaml

    Exits with 0 if all is well, 1 if the answer is no (something waits, say), and 2 for bad input.
    """
