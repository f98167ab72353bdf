"""`fairpack fingerprint`: this machine as a nodes file."""

import sys
from contextlib import redirect_stdout
from typing import Any

import click

from fairpack import host
from fairpack.cli import terminal
from fairpack.cli.arguments import pairs

_PAIRS: dict[str, Any] = {"multiple": True, "metavar": "NAME=VALUE", "callback": pairs}


@click.command("fingerprint")
@click.option("--id", help="The node's id.  [default: the host name]")
@click.option("--resource", "resources", **_PAIRS, help="Override or add a resource.")
@click.option("--reserve", "reserved", **_PAIRS, help="Keep some of a resource for the system.")
@click.option("--attribute", "attributes", **_PAIRS, help="Override or add an attribute.")
@click.option("--meta", **_PAIRS, help="Add a label for ${meta.NAME}.")
@click.option("--datacenter", default="dc1", show_default=True, help="The node's datacenter.")
@click.option("--pool", default="default", show_default=True, help="The node's pool.")
@click.option("--node-class", default="", help="The node's class.")
@click.option("--allow-swap", is_flag=True, help="Let work that asks for swap run here.")
@click.option(
    "--disk-path", default=".", metavar="PATH", help="Measure free disk here, not in '.'."
)
@click.option("--no-devices", is_flag=True, help="Leave out GPUs and other devices.")
@click.option("--no-plugins", is_flag=True, help="Do not run installed fingerprinters.")
@click.option("--json", is_flag=True, hidden=True, expose_value=False)  # as other commands have
def command(no_devices: bool, no_plugins: bool, **arguments: Any) -> None:
    """Describe this machine as a nodes file, in JSON.

    CPU, memory and swap are those that this process's cgroups allow. Options that take
    NAME=VALUE can be repeated.

    \b
    Example:
      fairpack fingerprint --reserve memory=2GiB --meta rack=r1 > nodes.json
    """
    if no_devices:
        arguments["devices"] = []
    with redirect_stdout(sys.stderr):  # a plugin that prints must not spoil the file
        node = host.fingerprint(installed_plugins=not no_plugins, **arguments)
    terminal.show_json({"nodes": [node]})
