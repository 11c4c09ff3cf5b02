from argparse import ArgumentParser, Namespace

from fusion_pipe import config
from fusion_pipe.commands import add_repo, repo_of
from fusion_pipe.config import schema
from fusion_pipe.errors import DONE
from fusion_pipe.util import files
from fusion_pipe.util.redact import redact
from fusion_pipe.util.text import say

_EFFECT = "That file counts in full, and checks may run here without a sandbox."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--revoke", action="store_true", help="take the trust back")
    add_repo(parser)


def main(args: Namespace) -> int:
    repo = repo_of(args)
    path = repo / config.REPO_FILE
    if args.revoke:
        config.trust_file(repo).unlink(missing_ok=True)
        say(args.json, {"file": str(path), "trusted": False}, f"{path} is not trusted.")
        return DONE
    content = config.repo_file(repo) or b""
    schema.parse(content, path)
    files.write(config.trust_file(repo), files.sha256(content))
    trusted = f"Trusted {repo}, until its {config.REPO_FILE} changes. {_EFFECT}"
    say(args.json, {"file": str(path), "trusted": True}, f"{trusted}\n{redact(files.decode(content, path))}".rstrip())
    return DONE
