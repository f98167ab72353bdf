"""A control plane for one machine: it takes jobs over HTTP and runs them as processes.

pip install ".[host,prometheus]" aiohttp
python examples/control_plane ~/.plane

Kill it at any moment. The work goes on, and the next start picks it up. See docs/embedding.md.
"""

import argparse
import asyncio
import logging
import os
import secrets
import sys
from contextlib import suppress
from pathlib import Path

from agent import Agent
from aiohttp import web
from api import application
from shim import write

import fairpack as fp

TICK_SECONDS = 0.25


def private_folder(path: Path) -> Path:
    """Whoever can read the token, or write the state, can run commands as this user."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = path.resolve()
    if path.stat().st_uid != os.getuid() or path.stat().st_mode & 0o077:
        sys.exit(f"{path} must be yours and closed to others (chmod 700)")
    return path


async def serve(cluster: fp.Cluster, agent: Agent, home: Path, port: int) -> None:
    # A new token each time, so that one sent to whoever had the port meanwhile is worthless.
    token = secrets.token_urlsafe()
    runner = web.AppRunner(application(cluster, agent, token), access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        write(home / "token", token)
        write(home / "url", url)
        logging.info("listening on %s", url)
        while True:
            await asyncio.to_thread(agent.step)
            await asyncio.sleep(TICK_SECONDS)
    finally:
        await runner.cleanup()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("home", type=Path, help="the folder for state and work")
    parser.add_argument("--port", type=int, default=0, help="by default, any that is free")
    parser.add_argument("--config", type=Path, help="a file of fairpack settings")
    parser.add_argument("--cpu", type=int, help="thousandths of a core to offer; by default, all")
    parser.add_argument("--sample", type=float, default=10, help="seconds between measurements")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(name)s: %(message)s")
    logging.captureWarnings(True)

    home = private_folder(options.home)
    config = fp.formats.load_config(options.config) if options.config else None
    # Opening comes first: it takes the lock that keeps a second copy of this service out.
    with fp.Cluster.open(home / "state.db", config) as cluster:
        resources = {} if options.cpu is None else {"cpu": options.cpu}
        node = fp.host.fingerprint("local", resources=resources, disk_path=home)
        (cluster.update_nodes if cluster.nodes() else cluster.add_nodes)(node)
        # Even on a crowded disk, output stays long enough to be read.
        directories = fp.host.Directories(home / "allocations", min_age="10m")
        agent = Agent(cluster, directories, options.sample)
        with suppress(KeyboardInterrupt):
            asyncio.run(serve(cluster, agent, home, options.port))


if __name__ == "__main__":
    try:
        main()
    except (fp.FairpackError, OSError) as error:
        sys.exit(str(error))
