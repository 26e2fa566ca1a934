import os
import sys
from contextlib import closing

import pytest

import memstore
from memstore.compactors import runner
from memstore.compactors.cores import Cores
from tests.support.clock import MONDAY
from tests.support.messages import rows, user, work


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1}, raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 2)


@pytest.fixture
def cores():
    with closing(Cores()) as made:
        yield made


def test_jobs_run_in_other_processes_once_it_has_started_and_those_end_with_it(cores):
    assert cores.submit(os.getpid)() == os.getpid()
    cores.start()
    assert cores.submit(os.getpid)() != os.getpid()
    cores.close()
    assert [process.poll() is None for process in cores._processes.values()] == [False]


def test_a_job_that_fails_raises_its_own_error_and_later_jobs_are_done(cores):
    cores.start()
    with pytest.raises(ValueError, match="invalid literal"):
        cores.submit(int, "x")()
    assert [cores.submit(int, "7")() for _ in range(3)] == [7, 7, 7]


@pytest.mark.parametrize(
    ("name", "value"),
    [("sys.executable", "/no/such/python"), ("sys.executable", None), ("memstore.compactors.cores._INSTALLED", "0")],
)
def test_the_caller_does_the_jobs_where_no_helper_can(cores, monkeypatch, name, value):
    monkeypatch.setattr(name, value)
    cores.start()
    assert cores.submit(os.getpid)() == os.getpid()


def test_a_helper_that_prints_as_it_starts_gives_no_answers(cores, monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('coverage is on', flush=True)\nprint('really', flush=True)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    cores.start()
    jobs = [cores.submit(pow, number, 2) for number in range(8)]
    assert [job() for job in jobs] == [number**2 for number in range(8)]


def test_a_program_that_embeds_python_is_not_started_again(cores, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/no/such/uwsgi")
    cores.start()
    assert cores.helpers == 0


def test_helpers_make_the_same_store(tmp_path, monkeypatch):
    answers, ask = [], Cores._ask
    monkeypatch.setattr(Cores, "_ask", lambda *given: answers.append(answer := ask(*given)) or answer)

    def compacted(name):
        with memstore.open(tmp_path / name, "UTC", schedule=False, clock=lambda: MONDAY) as store:
            session = store.session("run")
            refs = session.log_many([user("Fix the totals. \ud83d"), *work(250)])
            session.retract(refs[7:9])
            store.compact(force=True)
            assert store.verify() == []
            tables = [rows(store, f"from {view} order by ref") for view in ("events", "chunks", "hourly", "daily")]
            return tables, session.context(2000)

    alone = compacted("alone")
    assert not answers
    monkeypatch.setattr(runner, "_WORTH_HELPERS", 400)
    assert compacted("helped") == alone
    assert len(answers) > 4
    assert None not in answers
