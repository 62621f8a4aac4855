"""pexpect on top of a bash whose terminal is inside the sandbox."""

import re

from pexpect import EOF
from pexpect.spawnbase import SpawnBase

from .connection import Connection
from .results import Reply, Result, make_result

PROMPT = re.compile(rb"\x1etextenvs (\d{1,3})\x1f")
# PROMPT_COMMAND keeps `$?` and runs even after a line that bash gave up on. /dev/tty survives `exec >file`.
SETUP = (
    rb"""set +m; unset HISTFILE; readonly PROMPT_COMMAND='"""
    rb"""{ builtin printf "\036textenvs %d\037" $? >/dev/tty; PS1=; } 2>/dev/null'"""
    b"\n"
)


class Terminal(SpawnBase):
    """Serves one command. The shell, and all its state, is the server's."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(timeout=None)  # the server keeps the time
        self.connection = connection
        self.delayafterread = None
        self.keys = b""
        self.reply = Reply({}, b"", b"")

    def run(self, command: str) -> Result:
        # Typed as one escaped line, so that no quote, newline or control character reaches bash's reader.
        escaped = re.sub(rb"[^\w ]", lambda match: b"\\x%02x" % ord(match[0]), command.encode())
        if not self.connection.request({"do": "has_terminal"}).report["running"]:
            self._type(SETUP)
        output, exit_code = self._type(b"builtin eval -- $'%s' </dev/null\n" % escaped)
        report = self.reply.report if self.reply.ended else self.connection.request({"do": "finish"}).report
        return make_result(Reply(report, b"", output), exit_code, self.connection.limits)

    def read_nonblocking(self, size: int = 1, timeout: float | None = None) -> bytes:
        if self.reply.ended:
            raise EOF("bash has ended")
        keys, self.keys = self.keys, b""
        self.reply = self.connection.run("terminal", keys, first=bool(keys), last=False)
        return self.reply.output

    def _type(self, keys: bytes) -> tuple[bytes, int | None]:
        self.keys = keys
        prompted = self.expect([PROMPT, EOF]) == 0 and not self.reply.ended
        return self.before, int(self.match[1]) if prompted else None
