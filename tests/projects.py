"""A small project for each test runner. `clamp` is right on the base, and one too high in the work."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.reviews import TRUE, finds
from tests.world import ROOT, write

NODE_MODULES = ROOT / ".ci/runners/node_modules"
IGNORED = "node_modules/\n.venv/\ntarget/\nCargo.lock\n"


class Language(NamedTuple):
    source: str  # with {top} for the highest value
    test: str  # a file with one test, {name}, that clamp(9, {high}) is {expected}


PYTHON = "def clamp(value, high):\n    return min(value, {top})\n"
COMMON_JS = "exports.clamp = (value, high) => Math.min(value, {top});\n"
REQUIRE = "const {{ clamp }} = require('../src/calc.js');\nconst assert = require('node:assert');\n"
JS_TEST = "test('{name}', () => {{ assert.equal(clamp(9, {high}), {expected}); }});\n"
LANGUAGES = {
    "pytest": Language(
        PYTHON, "from calc import clamp\n\ndef test_{name}():\n    assert clamp(9, {high}) == {expected}\n"
    ),
    "unittest": Language(
        PYTHON,
        "import unittest\nfrom calc import clamp\n\nclass T(unittest.TestCase):\n"
        "    def test_{name}(self):\n        self.assertEqual(clamp(9, {high}), {expected})\n",
    ),
    "vitest": Language(  # only the config file gives it the alias and the globals
        "export const clamp = (value: number, high: number) => Math.min(value, {top});\n",
        "import {{ clamp }} from '@calc';\nimport assert from 'node:assert';\n" + JS_TEST,
    ),
    "jest": Language(COMMON_JS, REQUIRE + JS_TEST),
    "mocha": Language(COMMON_JS, REQUIRE + JS_TEST),
    "node": Language(COMMON_JS, REQUIRE + "const test = require('node:test');\n" + JS_TEST),
    "go": Language(
        "package calc\n\nfunc Clamp(value, high int) int {{\n\tif value > high {{\n\t\treturn {top}\n\t}}\n"
        "\treturn value\n}}\n",
        'package calc\n\nimport "testing"\n\nfunc Test_{name}(t *testing.T) {{\n'
        "\tif Clamp(9, {high}) != {expected} {{\n\t\tt.Fail()\n\t}}\n}}\n",
    ),
    "cargo": Language(
        "fn unused() {{}}\npub fn clamp(value: i32, high: i32) -> i32 {{ value.min({top}) }}\n",
        "#[test]\nfn {name}() {{ assert_eq!(calc::clamp(9, {high}), {expected}); }}\n",
    ),
}
VITEST_CONFIG = """import { defineConfig } from 'vitest/config';
export default defineConfig({ test: { globals: true, alias: { '@calc': `${__dirname}/src/calc.ts` } } });
"""


def package(script, **more):
    return json.dumps({"name": "calc", "scripts": {"test": script}} | more)


def crate(name):
    return f'[package]\nname = "{name}"\nversion = "0.1.0"\nedition = "2021"\n'


class Project(NamedTuple):
    runner: str
    source: str
    tests: str  # a path with {} for a test's name
    manifests: dict
    folder: str = ""

    def path(self, name):
        return self.folder + self.tests.format(name)

    def test(self, name, high=5, expected=5):
        return LANGUAGES[self.runner].test.format(name=name, high=high, expected=expected)

    def code(self, top):
        return {self.folder + self.source: LANGUAGES[self.runner].source.format(top=top)}

    def files(self):
        """With a test that fails already, and sorts first."""
        tests = {self.path("a_old"): self.test("old", expected=0), self.path("low"): self.test("low", 20, 9)}
        return {self.folder + name: text for name, text in self.manifests.items()} | tests | self.code("high")

    def finding(self, name, content):
        proof = {"path": self.path(name), "content": content}
        return TRUE | {"file": self.folder + self.source, "claim": f"{self.runner} {name}", "proof": proof}


PROJECTS = {
    project.runner: project
    for project in (
        Project("pytest", "src/calc.py", "tests/test_{}.py", {"pytest.ini": "[pytest]\naddopts = -x\n"}),
        Project("unittest", "calc.py", "tests/test_{}.py", {"setup.py": "", "tests/__init__.py": ""}),
        Project(
            "vitest",
            "src/calc.ts",
            "test/{}.test.ts",
            {"package.json": package("vitest --bail 1 --coverage --mode test"), "vitest.config.ts": VITEST_CONFIG},
        ),
        Project("jest", "src/calc.js", "__tests__/{}.js", {"package.json": package("tsc && jest --bail -w 1")}),
        Project(
            "mocha",
            "src/calc.js",
            "test/res.{}.js",
            {"package.json": package("c8 mocha -u tdd -R dot --bail"), ".mocharc.json": '{"spec": "test/*.js"}'},
        ),
        Project("node", "src/calc.js", "test/{}.test.js", {"package.json": package("node --test test/*.test.js")}),
        Project("go", "calc.go", "{}_test.go", {"go.mod": "module example.com/calc\n\ngo 1.19\n"}),
        Project("cargo", "src/lib.rs", "tests/{}.rs", {"Cargo.toml": crate("calc")}),
    )
}


def require(is_there, what):
    if not is_there:
        assert not os.environ.get("FUSION_TEST_REQUIRE_CLIS"), f"{what} is missing"
        pytest.skip(f"{what} is missing; .ci/run installs it")


def use_program(world, name):
    require(found := shutil.which(name), name)
    if str(Path(found).parent) not in world.env["PATH"].split(os.pathsep):
        world.env["PATH"] = world.env["PATH"].replace(str(world.bin), f"{world.bin}:{Path(found).parent}", 1)


def by_hand(world, *argv, folder=""):
    return subprocess.run(argv, cwd=world.repo / folder, env=world.env, capture_output=True, text=True)


def install(world, project, go_cache):
    """What a developer has in a checkout that they work in. All of it is at the top, as in a workspace."""
    if project.runner in ("pytest", "unittest"):
        python = os.path.realpath(sys.executable)  # Seatbelt follows any link, but its stand-in does not
        subprocess.run([python, "-m", "venv", "--without-pip", world.repo / ".venv"], check=True)
    if project.runner == "pytest":
        [site] = world.repo.glob(".venv/lib/*/site-packages")
        for name in ("pytest", "_pytest", "pluggy*", "iniconfig", "packaging", "pygments", "py.py"):
            subprocess.run(["cp", "-Rp", *Path(sysconfig.get_path("purelib")).glob(name), site], check=True)
    if project.runner in ("vitest", "jest", "mocha", "node"):
        use_program(world, "node")
    if project.runner in ("vitest", "jest", "mocha") and not (world.repo / "node_modules").exists():
        require(NODE_MODULES.is_dir(), NODE_MODULES)
        subprocess.run(["cp", "-RP", NODE_MODULES, world.repo], check=True)
    if project.runner == "go":
        use_program(world, "go")
        world.env["GOCACHE"] = str(go_cache)
        assert "Test_old" in by_hand(world, "go", "test", "-vet=off", folder=project.folder).stdout
    if project.runner == "cargo":
        use_program(world, "cargo")
        world.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
        assert by_hand(world, "cargo", "test", "--no-run", folder=project.folder).returncode == 0


def edit(world, files):
    for name, content in files.items():
        write(world.repo / name, content)


def set_up(world, projects, go_cache=None, files=None):
    """Commit the projects, break each, and have a reviewer prove it. Without `go_cache`, nothing is installed."""
    committed = {name: text for project in projects for name, text in project.files().items()}
    world.git("rm", "app.py")
    world.commit({".gitignore": IGNORED} | committed | (files or {}))
    for project in projects:
        edit(world, project.code("high + 1"))
        if go_cache:
            install(world, project, go_cache)
    finds(world, "ann", *(project.finding("top", project.test("top")) for project in projects))
