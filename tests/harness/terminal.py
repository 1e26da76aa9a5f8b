"""Run a command on a real PTY, and read its screen with pyte."""

import fcntl
import os
import select
import struct
import subprocess
import termios
import time

import pyte


class Terminal:
    def __init__(self, ctx, script, cwd=None, env=None, rows=40, columns=120):
        self.master, self.slave = os.openpty()
        self.screen = pyte.Screen(columns, rows)
        self.screen.write_process_input = self.type
        self.raw = b""
        self._stream = pyte.ByteStream(self.screen)
        self.resize(rows, columns)
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *ctx.command(script, cwd)],
            env=ctx.env | {"TERM": "xterm-256color"} | (env or {}),
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self.process.poll() is None:
            os.killpg(self.process.pid, 9)
        self.process.wait()
        self.hang_up()
        os.close(self.slave)

    def hang_up(self):
        """Close the terminal, as closing its window does."""
        if self.master is not None:
            os.close(self.master)
            self.master = None

    def resize(self, rows, columns):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def _read(self, seconds):
        if ready := select.select([self.master], [], [], seconds)[0]:
            data = os.read(self.master, 65536)
            self.raw += data
            self._stream.feed(data)
        return ready

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def until(self, condition, seconds=30):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, f"still waiting; the screen is:\n{self.text}"
            self._read(0.05)

    def expect(self, text, count=1):
        self.until(lambda: self.text.count(text) >= count)

    def wait(self):
        """Read all remaining output, and return the exit status."""
        self.until(lambda: self.process.poll() is not None)
        while self._read(0):
            pass
        return self.process.returncode

    def settle(self, seconds=1):
        """Read until the screen has stayed the same for a while."""
        text, since = None, 0
        while text != self.text or time.monotonic() < since + seconds:
            if text != self.text:
                text, since = self.text, time.monotonic()
            self._read(0.05)
