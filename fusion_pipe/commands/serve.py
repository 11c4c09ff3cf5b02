import ipaddress
import os
import socket
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path

from fusion_pipe import config, rounds
from fusion_pipe.commands import add_timeout
from fusion_pipe.errors import DONE, FusionError, needs_extra
from fusion_pipe.util.git import repo_root
from fusion_pipe.util.text import say


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--host",
        metavar="ADDRESS",
        default="127.0.0.1",
        help="default: 127.0.0.1; any but loopback needs FUSION_SERVER_API_KEY",
    )
    add("--port", metavar="N", type=int, default=8000, help="default: 8000; 0 takes a free one")
    add("--dir", metavar="REPO", help="let agents read this repo (default: an empty folder)")
    add("--max-concurrent", metavar="N", type=int, default=128, help="fusions at once (default: 128)")
    add("--cache", action="store_true", help="keep answers on disk, and reuse them")
    ignoring = "drop this field from each chat request, for a client that always sends it; repeatable"
    add("--ignore", metavar="FIELD", action="append", default=[], help=ignoring)
    add_timeout(parser)


def main(args: Namespace) -> int:
    with needs_extra("server"):
        import uvicorn

        from fusion_pipe.server import access, app
        from fusion_pipe.server.fuser import Fuser
        from fusion_pipe.server.jobs import Jobs
    if args.max_concurrent < 1 or not 0 <= args.port < 65536:
        raise FusionError("--max-concurrent must be at least 1, and --port from 0 to 65535.")
    rounds.require_able_to_call()
    root = repo_root(Path(args.dir or ".").resolve())
    jobs = Jobs(args.max_concurrent)
    fuser = Fuser(config.load(root, args.timeout), root if args.dir else None, args.cache)
    served = app.create(fuser, jobs, args.ignore)
    try:
        family, *_, address = min(socket.getaddrinfo(args.host or "0.0.0.0", args.port, type=socket.SOCK_STREAM))
        if not ipaddress.ip_address(address[0]).is_loopback and not os.environ.get(access.KEY, "").strip():
            raise FusionError(
                f"anyone who reaches {address[0]} could spend your quota. Set {access.KEY}, or drop --host."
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
            for server in self.servers:
                server.close()
            await jobs.stop()  # uvicorn would wait for them, for minutes
            await super().shutdown(sockets)

    settings = uvicorn.Config(served, log_level="warning", access_log=False, timeout_graceful_shutdown=10, ws="none")
    with suppress(KeyboardInterrupt):
        Server(settings).run([listener])
    return DONE
