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
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import health
from agent import Agent
from aiohttp import web
from api import application
from msgspec.structs import replace
from proxy import Proxy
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


@asynccontextmanager
async def listening(app: web.Application, port: int) -> AsyncIterator[str]:
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def control(cluster: fp.Cluster, agent: Agent, proxy: Proxy) -> None:
    while True:
        await asyncio.to_thread(agent.decide)
        # A copy that must stop leaves the rotation here, and is signalled once it is idle.
        proxy.route_to(cluster.allocations(status="running"))
        await asyncio.to_thread(agent.act, proxy.in_use())
        await asyncio.sleep(TICK_SECONDS)


async def serve(cluster: fp.Cluster, agent: Agent, home: Path, port: int, proxy_port: int) -> None:
    # A new token each time, so that one sent to whoever had the port meanwhile is worthless.
    token = secrets.token_urlsafe()
    # No connection or cookie is kept, because a copy's port passes to another once it exits.
    connector = aiohttp.TCPConnector(force_close=True, limit=0)
    session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
    proxy = Proxy(session)
    async with (
        session,
        listening(proxy.application, proxy_port) as proxy_url,
        listening(application(cluster, agent, token), port) as url,
    ):
        write(home / "token", token)
        write(home / "proxy", proxy_url)
        write(home / "url", url)
        logging.info("listening on %s, with the proxy on %s", url, proxy_url)
        await asyncio.gather(control(cluster, agent, proxy), health.watch(cluster, session))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("home", type=Path, help="the folder for state and work")
    parser.add_argument("--port", type=int, default=0, help="by default, any that is free")
    parser.add_argument("--proxy-port", type=int, default=0, help="the same, for the proxy")
    parser.add_argument("--work-ports", type=int, nargs=2, help="the first and last for work")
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
        if options.work_ports:
            node = replace(node, dynamic_ports=tuple(options.work_ports))
        (cluster.update_nodes if cluster.nodes() else cluster.add_nodes)(node)
        # Even on a crowded disk, output stays long enough to be read.
        directories = fp.host.Directories(home / "allocations", min_age="10m")
        agent = Agent(cluster, directories, options.sample)
        with suppress(KeyboardInterrupt):
            asyncio.run(serve(cluster, agent, home, options.port, options.proxy_port))


if __name__ == "__main__":
    try:
        main()
    except (fp.FairpackError, OSError) as error:
        sys.exit(str(error))
