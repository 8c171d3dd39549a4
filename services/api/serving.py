"""The API process: its listening socket, its HTTP server and its background threads."""

import asyncio
import logging
import socket
from threading import Thread
from time import sleep

import uvicorn
from fastapi import FastAPI
from sqlalchemy import Engine
from sqlalchemy.exc import DBAPIError

from threadcred.services.accounts import store as accounts
from threadcred.services.dashboard import system_metrics
from threadcred.services.dashboard.sampler import Sampler
from threadcred.services.runtime import heartbeats
from threadcred.services.runtime.periodic_tasks import start_periodic_task
from threadcred.stream.cluster import Cluster
from threadcred.stream.database import summarize_error
from threadcred.stream.errors import InputError

log = logging.getLogger(__name__)


def create_listening_socket(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port} ({error.strerror}); give another --port or --host") from None


def create_initial_admin(engine: Engine) -> accounts.Credentials | None:
    with engine.begin() as connection:
        return accounts.add_initial_admin(connection)


def start_background_tasks(engine: Engine, cluster: Cluster | None) -> None:
    def send_heartbeats() -> None:
        try:
            heartbeat = heartbeats.Heartbeat(engine, "api")
            while True:
                heartbeat.send_if_due()
                sleep(system_metrics.SAMPLE_INTERVAL.total_seconds())
        except DBAPIError as error:  # for example on a read-only replica, where badges can still be served
            log.warning("This process will not be on the dashboard or in the metrics: %s", summarize_error(error))

    Thread(target=send_heartbeats, daemon=True).start()
    if cluster:
        start_periodic_task("Measuring", Sampler(engine, cluster).run, system_metrics.SAMPLE_INTERVAL.total_seconds())


def run_server(app: FastAPI, listener: socket.socket, trusted_proxies: str) -> None:
    # No access log: it would record which client requested which story.
    config = uvicorn.Config(
        app,
        forwarded_allow_ips=trusted_proxies,
        access_log=False,
        log_config=None,
        server_header=False,
        timeout_graceful_shutdown=3,
    )
    _Server(config).run([listener])


class _Server(uvicorn.Server):
    async def main_loop(self) -> None:
        """Tick once a second. Uvicorn's loop ticks ten times a second, which is most of an idle API's CPU time."""
        while not await self.on_tick(0):  # tick 0 also sets the Date header
            await asyncio.sleep(1)
