"""A control plane for one machine: it takes jobs over HTTP and runs them as processes.

pip install ".[host,prometheus]" aiohttp
python examples/control_plane ~/.plane

Kill it at any moment. The work goes on, and the next start picks it up, or a standby does.
See docs/embedding.md.
"""

import argparse
import asyncio
import logging
import os
import re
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
from instance import Instance
from msgspec.structs import replace
from proxy import Proxy
from shim import write
from term import Term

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


async def control(instance: Instance, proxy: Proxy) -> None:
    while True:
        try:
            await asyncio.to_thread(instance.keep_up)
            if agent := instance.agent:
                await asyncio.to_thread(agent.decide)
            # A copy that must stop leaves the rotation here, and is signalled once it is idle.
            proxy.route_to(await asyncio.to_thread(instance.cluster.allocations, status="running"))
            if agent:
                await asyncio.to_thread(agent.act, proxy.in_use())
        except fp.StoreError as error:
            await asyncio.to_thread(instance.step_down, error)
        await asyncio.sleep(TICK_SECONDS)


async def serve(instance: Instance, port: int, proxy_port: int) -> None:
    # No connection or cookie is kept, because a copy's port passes to another once it exits.
    connector = aiohttp.TCPConnector(force_close=True, limit=0)
    session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
    proxy = Proxy(session)
    async with (
        session,
        listening(proxy.application, proxy_port) as proxy_url,
        listening(application(instance), port) as url,
    ):
        logging.info("listening on %s, with the proxy on %s", url, proxy_url)
        await asyncio.to_thread(instance.start, url, proxy_url)
        checks = health.watch(lambda: instance.cluster if instance.agent else None, session)
        await asyncio.gather(control(instance, proxy), checks)


def identity(home: Path) -> str:
    if not (file := home / "identity").exists():
        write(file, secrets.token_hex(8))
    return file.read_text()


def check_folder(home: Path, cluster: fp.Cluster) -> None:
    """Only the folder shows what has run. With another, work would run again, or never."""
    nodes = cluster.nodes()
    if not nodes and (home / "allocations").exists():
        sys.exit(f"{home} has the work of another cluster; give its --state, or use a new folder")
    if any("home" in node.meta and node.meta["home"] != identity(home) for node in nodes):
        sys.exit(f"this cluster's work is not in {home}; all instances must share one folder")


def standby_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w-]{0,63}", text):
        raise argparse.ArgumentTypeError("must be letters, digits and hyphens")
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("home", type=Path, help="the folder for state and work")
    parser.add_argument("--state", help="a postgresql:// URL or a file; by default, in the folder")
    parser.add_argument("--standby", type=standby_name, metavar="NAME", help="begin as a standby")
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
    resources = {} if options.cpu is None else {"cpu": options.cpu}
    node = fp.host.fingerprint("local", resources=resources, disk_path=home)
    if options.work_ports:
        node = replace(node, dynamic_ports=tuple(options.work_ports))

    def set_up(cluster: fp.Cluster, term: Term) -> Agent:
        check_folder(home, cluster)
        with cluster.transaction():
            if config:
                cluster.configure(config)
            own = replace(node, meta={"home": identity(home)})
            (cluster.update_nodes if cluster.nodes() else cluster.add_nodes)(own)
        return Agent(cluster, home / "allocations", term, options.sample)

    instance = Instance(options.state or home / "state.db", home, options.standby, set_up)
    try:
        check_folder(home, instance.cluster)
        with suppress(KeyboardInterrupt):
            asyncio.run(serve(instance, options.port, options.proxy_port))
    finally:
        instance.cluster.close()


if __name__ == "__main__":
    try:
        main()
    except (fp.FairpackError, OSError) as error:
        sys.exit(str(error))
