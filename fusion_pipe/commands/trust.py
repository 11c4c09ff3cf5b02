from argparse import Namespace

from fusion_pipe import config, config_file, files, report
from fusion_pipe.commands import repo_of
from fusion_pipe.errors import DONE, FusionError
from fusion_pipe.redact import redact


def main(args: Namespace) -> int:
    repo = repo_of(args)
    path = repo / config.REPO_FILE
    if args.revoke:
        config.trust_file(repo).unlink(missing_ok=True)
        report.say(args.json, {"file": str(path), "trusted": False}, f"{path} is not trusted.")
        return DONE
    if (content := config.repo_file(repo)) is None:
        raise FusionError(f"there is no {path}, so there is nothing to trust.")
    config_file.parse(content, path)
    files.write(config.trust_file(repo), files.sha256(content))
    shown = redact(files.decode(content, path))[0].rstrip()
    report.say(args.json, {"file": str(path), "trusted": True}, f"Trusted {path}, until it changes:", shown)
    return DONE
