"""Telling which program a command starts, and running it as if it had been started directly."""

import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from memstore.errors import NotFound, Unavailable
from memstore.proxy.wrap.claude_code import ClaudeCode
from memstore.proxy.wrap.codex import Codex
from memstore.proxy.wrap.command import Command, Launch

_POLL_SECONDS = 0.05
_FROM_THE_KEYBOARD = ("SIGINT", "SIGQUIT", "SIGBREAK")
_PASSED_ON = (*_FROM_THE_KEYBOARD, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")

_HOSTS: dict[str, type[Command]] = {"claude": ClaudeCode, "codex": Codex}


def find_program(name: str) -> str:
    if (path := shutil.which(name)) is None:
        raise NotFound(f"there is no command {name!r}")
    return path


def run(launch: Launch) -> int:
    """Its exit code, as a shell gives it."""
    child: subprocess.Popen[bytes] | None = None
    early = list[int]()

    def pass_on(number: int, _: object) -> None:
        if child is None:
            early.append(number)
        # The terminal has told the child too, and a second Ctrl-C would end a host.
        elif not (signal.Signals(number).name in _FROM_THE_KEYBOARD and _has_the_terminal()):
            child.send_signal(number)

    numbers = [getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)]
    # One that is ignored, as under nohup, stays so for the child.
    before = {one: signal.signal(one, pass_on) for one in numbers if signal.getsignal(one) != signal.SIG_IGN}
    try:
        program, *arguments = launch.arguments
        child = subprocess.Popen([find_program(program), *arguments], env=launch.environment, close_fds=False)
        for number in early:
            child.send_signal(number)
        while (code := child.poll()) is None:
            time.sleep(_POLL_SECONDS)  # a signal that another thread received would not end a plain wait
    except OSError as error:
        raise Unavailable(f"cannot run {launch.arguments[0]}: {error.strerror}") from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return code if code >= 0 else 128 - code


def _has_the_terminal() -> bool:
    if os.name == "nt":
        return True
    try:
        with open(os.ctermid(), "rb", buffering=0) as terminal:  # noqa: PTH123
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def read_command(arguments: Sequence[str], environment: Mapping[str, str]) -> Command:
    name = re.sub(r"\.(?:exe|cmd)$", "", Path(arguments[0]).name.lower())
    return _HOSTS.get(name, Command)(arguments, environment)
