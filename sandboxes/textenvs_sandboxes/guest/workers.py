"""Forking a confined worker."""

import _socket  # `socket` itself would add half a megabyte to every server
import os
import signal
import termios
import tty
from typing import NoReturn

from .confinement import Confinement
from .jobs import Jobs, become_bash

CHANNEL = 3
CONFINED = b"+"


class Worker:
    """A Python process that takes jobs on `channel`, or bash on a terminal. Both print to `output`."""

    def __init__(self, confinement: Confinement, on_terminal: bool) -> None:
        self.on_terminal = on_terminal
        self.exit_code: int | None = None
        self.channel, their_channel = (end.detach() for end in _socket.socketpair())
        self.output, their_output = os.openpty() if on_terminal else os.pipe()
        try:
            self.pid = os.fork()
            if self.pid == 0:
                self._run(confinement, their_channel, their_output)
        except OSError:
            self.close()
            raise
        finally:
            os.close(their_channel)
            os.close(their_output)
        if (greeting := os.read(self.channel, 4096)) != CONFINED:
            raise OSError(f"a worker could not start: {greeting.decode(errors='replace')}")
        os.set_blocking(self.channel, False)
        os.set_blocking(self.output, False)

    def wake(self) -> None:
        if self.on_terminal:
            tty.setraw(self.output, termios.TCSANOW)  # no echo, and no cut in a line of over 4,096 bytes
        os.kill(self.pid, signal.SIGCONT)

    def close(self) -> None:
        os.close(self.channel)
        os.close(self.output)

    def _run(self, confinement: Confinement, channel: int, output: int) -> NoReturn:
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            terminal = os.ttyname(output) if self.on_terminal else None
            if terminal:
                termios.tcsetwinsize(output, (24, 80))
                os.login_tty(output)
            else:
                os.setsid()
                os.dup2(output, 1)
                os.dup2(output, 2)
            confinement.enter(terminal)
            channel = os.dup2(channel, CHANNEL, inheritable=False)
            os.closerange(CHANNEL + 1, 1024)
            os.write(channel, CONFINED)
            if terminal:
                os.environ["TERM"] = "dumb"
                become_bash("--noediting", "+H", "+o", "history", "-i")
            Jobs(channel).serve()
        except Exception as error:
            os.write(channel, repr(error).encode())
        finally:
            os._exit(1)
