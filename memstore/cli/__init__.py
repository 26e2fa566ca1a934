"""The `memstore` command."""


def main() -> None:
    from memstore.cli.app import run

    raise SystemExit(run())
