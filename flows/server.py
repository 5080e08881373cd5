"""A Prefect server's process, for where no API is configured. `api.py` starts it.

It prints its address once it is ready and stops when its standard input closes. That happens
however the parent ends, so it is never left behind, as Prefect's own temporary server can be.
"""

import os
import socket
import sqlite3
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import uvicorn

START_SECONDS = 600
STOP_SECONDS = 15


def main(with_scheduler: bool) -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
    os.environ["PREFECT_API_URL"] = url

    from prefect.server.api.server import create_app
    from prefect.settings import get_current_settings

    app = create_app(ephemeral=not with_scheduler, final=True)
    config = uvicorn.Config(app, log_level="error", lifespan="on", timeout_graceful_shutdown=2)
    server = uvicorn.Server(config)
    serving = threading.Thread(target=server.run, args=([listener],), daemon=True)
    with closing(_lock(get_current_settings().home)):
        serving.start()
        deadline = time.monotonic() + START_SECONDS
        while not server.started:
            if not serving.is_alive() or time.monotonic() > deadline:
                sys.exit(1)
            time.sleep(0.05)
    try:
        print(url, flush=True)
        sys.stdin.read()
    finally:
        server.should_exit = True
        serving.join(STOP_SECONDS)
        os._exit(0)


def _lock(home: Path) -> sqlite3.Connection:
    """Two servers must not migrate Prefect's database at once. This lock ends with its holder."""
    home.mkdir(parents=True, exist_ok=True)
    lock = sqlite3.connect(home / "pr-metrics.lock", timeout=START_SECONDS)
    lock.execute("BEGIN EXCLUSIVE")
    return lock


if __name__ == "__main__":
    main(with_scheduler="--scheduler" in sys.argv)
