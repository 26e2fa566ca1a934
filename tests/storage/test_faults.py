import ast
import shutil
import sys
from pathlib import Path

import pytest

import memstore
from tests.storage.faults.bench import Bench, Fault
from tests.storage.faults.scenarios import SCENARIOS, actions_of
from tests.storage.faults.syncs import SYNCS

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="the fake disk needs Linux and cc"),
]


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    bench = Bench(tmp_path_factory.mktemp("faults"))
    yield bench
    bench.close()


def just_after_each_action(scenario):
    return [Fault(scenario, "power after", done) for done, _ in enumerate(actions_of(SCENARIOS[scenario]), 1)]


def assert_survives(bench, faults):
    outcomes = {fault: bench.run(fault) for fault in faults}
    assert {fault: outcome["error"] for fault, outcome in outcomes.items() if "error" in outcome} == {}
    return outcomes.values()


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_what_returned_survives_a_power_loss(bench, scenario):
    assert_survives(bench, just_after_each_action(scenario))


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_no_fault_loses_or_doubles_a_write(bench, scenario):
    outcomes = assert_survives(bench, bench.sample(15, seed=1, scenarios=[scenario]))
    assert any(outcome["exit"] for outcome in outcomes)


@pytest.mark.parametrize("scenario", ["append", "compact, seal and index", "forget", "backup"])
def test_a_full_disk_is_named_and_the_store_works_once_there_is_room(bench, scenario):
    first, *_, last, _ = bench.ends(scenario)
    faults = [Fault(scenario, "full", first + (last - first) * part // 4) for part in range(3)]
    for outcome in assert_survives(bench, faults):
        assert any(words in outcome["refusal"] for words in ("disk is full", "No space left")), outcome["refusal"]


@pytest.mark.parametrize("sync", SYNCS)
def test_removing_any_one_sync_breaks_a_promise(bench, sync):
    during = [fault for fault in bench.every_fault(SYNCS[sync]) if fault.kind == "power"]
    faults = [*just_after_each_action(SYNCS[sync]), *sorted(during, key=lambda fault: (fault.at % 8, -fault.at))]
    errors = (bench.run(fault, without=sync).get("error", "") for fault in faults)
    assert any("AssertionError" in error or "Corrupt" in error for error in errors)


def test_every_sync_in_the_log_is_tried():
    asking, helpers = set(), ("_sync", "sync_folder", "flush", "set_syncs")
    storage = Path(memstore.__file__).parent / "storage"
    for path in (*storage.glob("*.py"), *storage.glob("folder/*.py")):
        for function in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            calls = [ast.unparse(node.func) for node in ast.walk(function) if isinstance(node, ast.Call)]
            if isinstance(function, ast.FunctionDef) and function.name not in helpers:
                syncs = ("fsync", "sync_folder", "database.flush", "_sync")
                asking |= {function.name for call in calls if call.endswith(syncs)}
    asking -= {"_drop_orphaned_wal", "_take_restored"}  # the fake disk copies nothing over a store
    assert asking == {name.partition(":")[0] for name in SYNCS}
