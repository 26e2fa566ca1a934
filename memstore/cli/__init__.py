"""The `memstore` command."""

import gc
import os
import sys


def main() -> None:
    # A host waits for its hook, which has time for no command parser, garbage collection or teardown.
    if sys.argv[1:2] == ["hook"] and "--help" not in sys.argv:
        gc.disable()
        from memstore.integrations.hooks.run import run as run_hook

        code = run_hook(sys.argv[2:])
        sys.stdout.flush()
        os._exit(code)

    # Compaction keeps two cores busy, and an agent's append should not queue behind it. Later threads inherit this.
    if sys.argv[1:2] == ["compact"] and hasattr(os, "nice"):
        os.nice(10)

    from memstore.cli.app import run

    raise SystemExit(run())
