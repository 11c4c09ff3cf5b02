import os
from argparse import Namespace
from pathlib import Path

from fusion_pipe import briefing, config, files, report, runs
from fusion_pipe.commands import folder_of, repo_of, text_of
from fusion_pipe.errors import DONE, FusionError
from fusion_pipe.redact import CREDENTIAL_FILE


def main(args: Namespace) -> int:
    repo = runs.at(args.run).repo if runs.exists(args.run) else repo_of(args)
    named = dict(_named_file(name, Path(args.dir), repo) for name in args.file)
    request = briefing.Request(text_of("task", args.task, args.prompt), folder_of(args, repo), args.focus, named)
    run = briefing.start(request, args.run, repo, config.load(repo))
    report.say(args.json, {"run": str(run.path), "brief": run.load()["brief"]}, str(run.path))
    return DONE


def _named_file(name: str, folder: Path, repo: Path) -> tuple[str, str]:
    path = Path(os.path.abspath(folder.resolve() / name if os.path.lexists(folder / name) else name))
    target = path.resolve()
    if CREDENTIAL_FILE.search(str(path)) or CREDENTIAL_FILE.search(str(target)):
        raise FusionError(f"{name} is a credential file by its name. Put what is needed of it in the task.")
    if path.is_relative_to(repo) and not target.is_relative_to(repo):
        raise FusionError(f"{name} is a link that leads outside the repo. If you mean that file, name it directly.")
    label = path.relative_to(repo) if path.is_relative_to(repo) else path
    return str(label), files.decode(files.read_input(path), name)
