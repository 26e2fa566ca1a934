"""The older major versions that agent frameworks hold us to. They are installed under .cache/ when first needed."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def python_path_with(*requirements):
    """A PYTHONPATH on which these come before the environment's own."""
    folder = ROOT / ".cache" / "older" / "+".join(requirements).replace("==", "-")
    if not folder.exists():
        command = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder, *requirements]
        subprocess.run(command, check=True)
    return os.pathsep.join([str(folder), str(ROOT)])
