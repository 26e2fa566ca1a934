import subprocess
import sys

import pytest
from typer.main import get_command

from memstore.cli import BRIEF_COMMANDS
from memstore.cli.app import make_app
from tests.support.messages import user, work


def test_each_brief_command_is_in_the_module_that_it_loads():
    for name, module in BRIEF_COMMANDS.items():
        assert name in get_command(make_app([module])).commands


@pytest.mark.parametrize("command", [["context", "run"], ["sql", "select text, ts, [1.5], {'a': 1} from events"]])
def test_a_brief_command_prints_all_and_loads_little(store, cli, command):
    store.session("run").log_many([user("Tune the amber cache."), *work(20)])
    store.compact(force=True)
    arguments = ["-X", "importtime", "-m", "memstore", *command, "--store", store.path]
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)
    assert done.stdout == cli(*command) and "amber" in done.stdout
    assert "pyarrow" in done.stderr and "numpy." not in done.stderr.replace("pyarrow.", "")
    assert "memstore.cli.proxying" not in done.stderr


def test_a_brief_command_ends_with_its_code(store):
    command = [sys.executable, "-m", "memstore", "state", "nobody", "--store", store.path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "there is no session" in done.stderr


def test_a_brief_command_may_still_use_numpy():
    command = "lambda: __import__('pyarrow.parquet') and print(__import__('numpy').ones(2).sum()) or 0"
    code = f"import memstore.cli; memstore.cli._run_briefly({command})"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "2.0\n"


def test_the_proxy_does_not_load_the_servers_framework():
    code = "import sys, memstore.proxy.running; assert 'fastapi' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_state_of_a_few_events_does_not_load_the_vocabulary(store):
    store.session("run").log_many([user("Tune the amber cache."), *work(5)])
    arguments = ["-X", "importtime", "-m", "memstore", "state", "run", "--store", store.path]
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)
    assert "amber" in done.stdout and "tiktoken" not in done.stderr
