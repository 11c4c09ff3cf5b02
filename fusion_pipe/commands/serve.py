import ipaddress
import os
import socket
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from fusion_pipe.base.errors import DONE, FusionError, needs_extra
from fusion_pipe.base.git import repo_root
from fusion_pipe.base.text import say
from fusion_pipe.play import host
from fusion_pipe.settings import config


def main(args: Namespace) -> int:
    with needs_extra("server"):
        import uvicorn

        from fusion_pipe.server import app, gate
    if args.max_concurrent < 1 or not 0 <= args.port < 65536:
        raise FusionError("--max-concurrent must be at least 1, and --port from 0 to 65535.")
    host.require_able()
    root = repo_root(Path(args.dir or ".").resolve())
    served = app.create(config.load(root, args.timeout), root if args.dir else None, args.cache, args.max_concurrent)
    try:
        family, *_, address = min(socket.getaddrinfo(args.host or "0.0.0.0", args.port, type=socket.SOCK_STREAM))
        if not ipaddress.ip_address(address[0]).is_loopback and not os.environ.get(gate.KEY, "").strip():
            raise FusionError(
                f"anyone who reaches {address[0]} could spend your quota. Set {gate.KEY}, or drop --host."
            )
        listener = socket.create_server(address, family=family, backlog=1024)
    except (OSError, UnicodeError) as error:
        raise FusionError(
            f"cannot listen on {args.host}:{args.port} ({error}). Try another --port or --host."
        ) from error
    name = f"[{address[0]}]" if family == socket.AF_INET6 else address[0]
    url = f"http://{name}:{listener.getsockname()[1]}"
    say(args.json, {"url": url}, f"{url}  (for OpenAI clients: {url}/v1, model fusion/<panel>)")

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            for scope in served.state.running:  # uvicorn would wait for them, for minutes
                scope.cancel()
            await super().shutdown(sockets)

    settings = uvicorn.Config(served, log_level="warning", access_log=False, timeout_graceful_shutdown=10, ws="none")
    with suppress(KeyboardInterrupt):
        Server(settings).run([listener])
    return DONE
