"""The HTTP interface. Handlers only record what is wanted; the agent's next step acts on it."""

import asyncio
import re
import secrets
from typing import Final

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from instance import Instance
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

import fairpack as fp

STATUSES: Final = ("pending", "running", "stopping", "complete", "failed", "lost")


def application(instance: Instance) -> web.Application:
    """Even a query is made in a thread, as it waits while another call waits for the store."""
    routes = web.RouteTableDef()

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        # Loopback alone would let in every user of this machine, and every page in a browser.
        given = request.headers.get("Authorization", "")
        if not (given.isascii() and secrets.compare_digest(given, f"Bearer {instance.token}")):
            return answer({"error": "send the token as Authorization: Bearer"}, 401)
        is_change = request.method in ("POST", "DELETE") and request.path != "/take-over"
        if is_change and instance.agent is None:
            return answer({"error": "this is a standby; send changes to the active"}, 503)
        try:
            return await handler(request)
        except fp.StoreError as error:
            return answer({"error": str(error)}, 503)
        except fp.EventsExpiredError as error:
            return answer({"error": str(error)}, 410)
        except fp.InputError as error:
            return answer({"error": str(error)}, 404 if isinstance(error, LookupError) else 400)

    @routes.post("/jobs")
    async def submit(request: web.Request) -> web.Response:
        jobs = fp.formats.parse_jobs(await request.read(), "request")
        for job in jobs:
            for group in job.groups:
                check_command(job, group)
                check_health(job, group)
        await asyncio.to_thread(instance.cluster.submit, jobs)
        return answer({"jobs": [job.id for job in jobs]}, 202)

    @routes.get("/jobs/{id}")
    async def describe(request: web.Request) -> web.Response:
        id, cluster = request.match_info["id"], instance.cluster
        allocations = await asyncio.to_thread(cluster.allocations, job=id, status=STATUSES)
        explanation = await asyncio.to_thread(cluster.explain, id)
        return answer({"allocations": list(allocations), "explanation": str(explanation)})

    @routes.get("/jobs/{id}/events")
    async def events(request: web.Request) -> web.Response:
        id, cluster = request.match_info["id"], instance.cluster
        since = request.query.get("since", "0")
        if not re.fullmatch("[0-9]{1,18}", since):
            raise fp.InputError("must be the number of an event", "since")
        found = await asyncio.to_thread(cluster.events, int(since), id)
        if not (found or await asyncio.to_thread(cluster.events, job=id)):
            await asyncio.to_thread(cluster.job, id)  # It raises if there is no such job.
        return answer({"events": list(found), "last": found.last, "expired": found.expired})

    @routes.delete("/jobs/{id}")
    async def stop(request: web.Request) -> web.Response:
        await asyncio.to_thread(instance.cluster.stop, request.match_info["id"])
        return answer({}, 202)

    @routes.get("/jobs/{id}/deployment")
    async def deployment(request: web.Request) -> web.Response:
        found = await asyncio.to_thread(instance.cluster.deployment, request.match_info["id"])
        return answer(msgspec.structs.asdict(found) | {"text": str(found)})

    @routes.post("/jobs/{id}/promote")
    async def promote(request: web.Request) -> web.Response:
        await asyncio.to_thread(instance.cluster.promote, request.match_info["id"])
        return answer({}, 202)

    @routes.post("/jobs/{id}/revert")
    async def revert(request: web.Request) -> web.Response:
        await asyncio.to_thread(instance.cluster.revert, request.match_info["id"])
        return answer({}, 202)

    @routes.get("/allocations/{id:[0-9]{1,18}}/output")
    async def output(request: web.Request) -> web.FileResponse:
        file = instance.home / "allocations" / str(int(request.match_info["id"])) / "output"
        return web.FileResponse(file, headers={"Content-Type": "text/plain; charset=utf-8"})

    @routes.post("/gc")
    async def collect(request: web.Request) -> web.Response:
        gone = await asyncio.to_thread(instance.cluster.gc, force=True)
        return answer({"jobs": gone.jobs})

    @routes.get("/metrics")
    async def metrics(request: web.Request) -> web.Response:
        registry = CollectorRegistry()
        registry.register(fp.metrics.Collector(instance.cluster))
        body = await asyncio.to_thread(generate_latest, registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    @routes.get("/role")
    async def role(request: web.Request) -> web.Response:
        if instance.agent is None:
            return answer({"role": "standby", "reason": instance.obstacle})
        return answer({"role": "active"})

    @routes.post("/take-over")
    async def take_over(request: web.Request) -> web.Response:
        await asyncio.to_thread(instance.take_over, force=True)
        return answer({"role": "active"})

    app = web.Application(middlewares=[guard])
    app.add_routes(routes)
    return app


def check_command(job: fp.Job, group: fp.Group) -> None:
    match group.payload:
        case {"command": [_, *_] as words} if all(isinstance(word, str) for word in words):
            return
    raise fp.InputError(f"job {job.id!r} needs a list of strings here", "payload.command")


def check_health(job: fp.Job, group: fp.Group) -> None:
    if "health" not in group.payload:
        return
    path = group.payload["health"]
    if not (isinstance(path, str) and path.startswith("/")):
        raise fp.InputError(f'job {job.id!r} needs a path here, such as "/"', "payload.health")
    if all(port.label != "http" for port in group.ports):
        raise fp.InputError(f'job {job.id!r} needs one labelled "http" for its check', "ports")


def answer(value: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(value)
    return web.Response(body=body, status=status, content_type="application/json")
