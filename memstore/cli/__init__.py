"""The `memstore` command."""

import os
import sys


def main() -> None:
    # A host waits for its hook, which has time neither for the command parser's imports nor for tearing down.
    if sys.argv[1:2] == ["hook"] and "--help" not in sys.argv:
        from memstore.integrations.hooks.run import run as run_hook

        code = run_hook(sys.argv[2:])
        sys.stdout.flush()
        os._exit(code)

    from memstore.cli.app import run

    raise SystemExit(run())
