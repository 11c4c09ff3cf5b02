"""Steps for the scripted server that use each CLI's own tools."""

import json

SPIKERS = ("claude", "codex", "deepseek", "gemini")
NAMES = (*SPIKERS, "grok")
SHELLS = {"claude": "Bash", "deepseek": "bash", "gemini": "run_shell_command", "grok": "run_terminal_cmd"}
# name: (the tool that reads, the tool that writes, their argument for the path)
FILES = {
    "claude": ("Read", "Write", "file_path"),
    "deepseek": ("read", "write", "filePath"),
    "gemini": ("read_file", "write_file", "file_path"),
    "grok": ("read_file", "write", "target_file"),
}


def shell(name, command):
    if name == "codex":
        arguments = {"cmd": command, "yield_time_ms": 30_000}
        return {"tool": ("exec", f"text(await tools.exec_command({json.dumps(arguments)}))")}
    return {"tool": (SHELLS[name], {"command": command, "description": "Run it"})}


def read(name, path):
    return shell(name, f"cat {path}") if name == "codex" else {"tool": (FILES[name][0], {FILES[name][2]: str(path)})}


def create(name, path):
    if name == "codex":
        patch = f"*** Begin Patch\n*** Add File: {path}\n+written\n*** End Patch"
        return {"tool": ("exec", f"text(await tools.apply_patch({json.dumps(patch)}))")}
    return {"tool": (FILES[name][1], {FILES[name][2]: str(path), "content": "written\n"})}


def copy_of(world, spike=False):
    [copy] = [path for path in world.home.glob(".cache/fusion-pipe/copies/*/repo") if bool(path.parent.suffix) is spike]
    return copy


def in_turn(steps, last="An answer."):
    """A script that takes one step for each tool result so far. `steps` is called when the request comes."""

    def script(request):
        done, todo = len(request.tool_results), steps()
        return todo[done] if done < len(todo) else {"text": last}

    return script
