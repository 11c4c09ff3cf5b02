"""Steps for the scripted server that use each CLI's own tools."""

import json

NAMES = ("claude", "codex", "deepseek")


def shell(name, command):
    if name == "codex":
        arguments = {"cmd": command, "yield_time_ms": 30_000}
        return {"tool": ("exec", f"text(await tools.exec_command({json.dumps(arguments)}))")}
    return {"tool": ("Bash" if name == "claude" else "bash", {"command": command, "description": "Run it"})}


def read(name, path):
    if name == "codex":
        return shell(name, f"cat {path}")
    return {"tool": ("Read", {"file_path": str(path)}) if name == "claude" else ("read", {"filePath": str(path)})}


def create(name, path):
    if name == "codex":
        patch = f"*** Begin Patch\n*** Add File: {path}\n+written\n*** End Patch"
        return {"tool": ("exec", f"text(await tools.apply_patch({json.dumps(patch)}))")}
    key = "file_path" if name == "claude" else "filePath"
    return {"tool": ("Write" if name == "claude" else "write", {key: str(path), "content": "written\n"})}


def copy_of(world, spike=False):
    [copy] = [path for path in world.home.glob(".cache/fusion-pipe/copies/*/repo") if bool(path.parent.suffix) is spike]
    return copy


def in_turn(steps, last="An answer."):
    """A script that takes one step for each tool result so far. `steps` is called when the request comes."""

    def script(request):
        done, todo = len(request.tool_results), steps()
        return todo[done] if done < len(todo) else {"text": last}

    return script
