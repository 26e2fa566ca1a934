"""pyarrow loads numpy and pandas wherever they are installed, which takes 60 ms and 25 MB at the least."""

import sys


def keep_arrow_lean() -> None:
    """Only for a process that is memstore's own."""
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas" or (name == "numpy" and _is_loading_pyarrow()):  # our own vectors still get numpy
            raise ModuleNotFoundError(f"{name} is not loaded for this command", name=name)


def _is_loading_pyarrow() -> bool:
    import traceback

    return any(frame.f_globals.get("__package__") == "pyarrow" for frame, _ in traceback.walk_stack(None))
