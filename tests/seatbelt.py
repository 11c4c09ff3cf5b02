"""A stand-in for sandbox-exec on Linux. It has bubblewrap enforce the profile's rules for paths and the network.

It shows what the rules ask for, and that tests run where nothing can be mounted elsewhere. It cannot show that macOS
accepts the profile, or that the rules in seatbelt.sb are enough there.
"""

import os
import re
import sys

end = sys.argv.index("--")
options = list(zip(sys.argv[1:end:2], sys.argv[2:end:2], strict=True))
paths = dict(value.split("=", 1) for option, value in options if option == "-D")
[profile] = [value for option, value in options if option == "-p"]
code = re.sub(r'(?m)^;.*|"[^"]*"', "", profile)
assert profile.startswith("(version 1)\n(deny default)\n") and code.count("(") == code.count(")")
assert set(re.findall(r'\(param "(\w+)"\)', profile)) == paths.keys()
rules = re.findall(r'(?m)^\((allow|deny) ([^(]*)\(subpath \(param "(\w+)"\)\)\)$', profile)


def is_allowed(operation, path):
    """The last rule that matches wins."""
    matching = [verb for verb, what, name in rules if operation in what and f"{path}/".startswith(folder(name))]
    return matching[-1:] == ["allow"]


def folder(name):
    return paths[name].rstrip("/") + "/"


argv = ["bwrap", "--unshare-user", "--unshare-pid", "--die-with-parent"]
for path in sorted({paths[name] for _, _, name in rules}):
    if not is_allowed("file-read*", path):
        argv += ["--tmpfs", path]
    else:
        argv += ["--bind-try" if is_allowed("file-write*", path) else "--ro-bind-try", path, path]
if "/" not in paths.values():
    argv += [
        word
        for link in ("/bin", "/lib", "/lib64")
        if os.path.islink(link)
        for word in ("--symlink", os.readlink(link), link)
    ]
if "(allow network* " not in profile:
    argv.append("--unshare-net")
os.execvp("bwrap", [*argv, "--proc", "/proc", "--dev", "/dev", "--remount-ro", "/", *sys.argv[end:]])
