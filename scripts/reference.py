"""Print docs/reference.md, from the parser: python scripts/reference.py > docs/reference.md"""

from fusion_pipe.cli import build_parser
from fusion_pipe.commands.completion import subcommands

print(
    "# Command reference\n\nMade by `scripts/reference.py` from the text of `--help`.\n"
    "[Commands](commands.md) explains how they fit together."
)
for name, command in subcommands(build_parser()).items():
    print(f"\n## {name}\n\n{command.description}\n\n```sh\n{command.epilog.removeprefix('Example: ')}\n```\n")
    print("| Argument | Meaning |\n|---|---|")
    for action in command._actions[1:]:
        value = {"?": "[{}]", "*": "[{}…]"}.get(action.nargs, "{}").format(action.metavar or "")
        print(f"| `{' '.join([', '.join(action.option_strings), value]).strip()}` | {action.help} |")
