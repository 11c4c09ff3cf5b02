"""The installed command in a real pseudo-terminal, with an emulator to see what is on the screen."""

import os
import select
import subprocess
import termios

import pyte

from tests.world import PIPE


class Terminal:
    def __init__(self, world, *args, width=100):
        self.master, slave = os.openpty()
        termios.tcsetwinsize(slave, (24, width))
        self.screen, self.raw = pyte.Screen(width, 24), b""
        self.emulator = pyte.ByteStream(self.screen)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
        env = {"TERM": "xterm-256color"} | world.env
        self.process = subprocess.Popen([PIPE, *map(str, args)], cwd=world.repo, env=env, **streams)
        self.slave = slave  # kept open, or reading would fail once the command has ended

    def lines(self):
        while select.select([self.master], [], [], 0)[0]:
            self.raw += (read := os.read(self.master, 65536))
            self.emulator.feed(read)
        return [" ".join(line.split()) for line in self.screen.display if line.strip()]

    def shows(self, *words):
        return any(all(word in line for word in words) for line in self.lines())

    def ended(self):
        return self.lines() and self.process.poll() is not None and self.lines()
