from argparse import Namespace

from fusion_pipe.base import files
from fusion_pipe.base.errors import DONE
from fusion_pipe.base.redact import redact
from fusion_pipe.base.text import say
from fusion_pipe.commands import repo_of
from fusion_pipe.settings import config, config_file

_EFFECT = "That file counts in full, and checks may run here without a sandbox."


def main(args: Namespace) -> int:
    repo = repo_of(args)
    path = repo / config.REPO_FILE
    if args.revoke:
        config.trust_file(repo).unlink(missing_ok=True)
        say(args.json, {"file": str(path), "trusted": False}, f"{path} is not trusted.")
        return DONE
    content = config.repo_file(repo) or b""
    config_file.parse(content, path)
    files.write(config.trust_file(repo), files.sha256(content))
    shown = redact(files.decode(content, path))[0].rstrip()
    say(
        args.json,
        {"file": str(path), "trusted": True},
        f"Trusted {repo}, until its {config.REPO_FILE} changes. {_EFFECT}",
        *[shown] * bool(shown),
    )
    return DONE
