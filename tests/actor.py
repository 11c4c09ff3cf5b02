"""A scripted participant. It logs its call, then runs the test's script for it, if there is one.

The script sees `name`, `prompt`, `role`, `stage` (a folder outside the repo) and `answer()`, the default reply.
"""

import json
import os
import sys
import time

ENDINGS = {"cross": "VERDICT: verified", "vote": "VOTE: accept", "spike": "VERDICT: confirmed"}
ENDINGS |= {"challenge": "VERDICT: verified", "rebuttal": "VERDICT: stands"}
ENDINGS["review"] = '{"findings": [], "covered": ["the change"]}'
JOBS = {"check a draft": "cross", "vote on a plan": "vote", "test one hypothesis": "spike"}
JOBS |= {"review this": "review", "try to refute": "challenge", "weigh a": "rebuttal", "compare two": "judge"}
JOBS |= {"write one answer": "fuse", "grade an": "grade", "answer the": "answer"}
JOBS |= {"give the ending": "ending", "fix a test": "proof"}

stage, name = sys.argv[1:3]
prompt = sys.stdin.buffer.read().decode()
role = next((role for job, role in JOBS.items() if f"\n# Your job: {job}" in f"\n{prompt}"), "draft")


def answer(text=None):
    print(text or f"Words of {name[::-1]}{name[::-1]} in {role}.\n{ENDINGS.get(role, '')}", flush=True)


def wait_for(flag):
    while not os.path.exists(f"{stage}/{flag}"):
        time.sleep(0.02)


call = {"name": name, "role": role, "prompt": prompt, "cwd": os.getcwd(), "argv": sys.argv[3:], "env": dict(os.environ)}
log = f"{stage}/calls/{time.time_ns()}-{os.getpid()}"
with open(log, "w") as file:
    json.dump(call, file)
os.rename(log, f"{log}.json")

if os.path.exists(f"{stage}/{name}.py"):
    with open(f"{stage}/{name}.py") as file:
        exec(file.read())
else:
    answer()
