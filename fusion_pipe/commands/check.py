from argparse import Namespace

from fusion_pipe.base.errors import FusionError, unknown
from fusion_pipe.commands import own_run_of
from fusion_pipe.play import host
from fusion_pipe.reports import report
from fusion_pipe.review import evidence, findings
from fusion_pipe.settings import config
from fusion_pipe.settings.config_file import number


def main(args: Namespace) -> int:
    run = own_run_of(args)
    run.require_idle()
    host.require_able()
    settings = config.load(run.repo)
    if args.timeout:
        settings.checks = {
            name: check | {"timeout": number(args.timeout, "--timeout")} for name, check in settings.checks.items()
        }
    findings.gather(run)
    proofs = [finding["id"] for finding in run.load().get("findings", []) if evidence.proof_indexes(finding)]
    for name in set(args.ids) - {*settings.checks, *proofs}:
        raise unknown("check, or finding with a proof,", name, [*settings.checks, *proofs])
    names, proven = (
        [name for name in known if name in args.ids or not args.ids] for known in (settings.checks, proofs)
    )
    if not names and not proven:
        raise FusionError("there is nothing to run. Name a command under `checks:` in the configuration.")

    def show() -> int:
        return report.show(run, args.json, ["check"])

    evidence.collect(run, settings, names, proven, show if args.detach else None)
    return show()
