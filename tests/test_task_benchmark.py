"""The task benchmark, worked by scripts that know each job's answers. They test the scoring, and not the memory."""

import importlib
import json
import re

import pytest

from tests.support.data import ROOT
from tests.support.hosted import OpenAIApi, error


@pytest.fixture
def tasks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    return importlib.import_module("tasks")


def workshop_calls(episode):
    job, codes = episode.job, {}
    yield "list_mail", {}
    for id in job.mails:
        yield "read_mail", {"id": id}
    for office, party in job.parties.items():
        hotel = job.hotel if party.rooms <= job.rooms_left else job.overflow
        yield "book_rooms", {"office": office, "hotel": hotel, "rooms": party.rooms, "arrival_day": party.day}
        result = next(message for message in reversed(episode.history) if message["role"] == "tool")
        codes[office] = json.loads(result["content"])["booking"]["confirmation"]
    reference = re.search(r"reference (WS-\d+)", json.dumps(episode.history))[1]
    for office, code in codes.items():
        yield "send_mail", {"to": f"{office}@example.org", "text": f"Your code is {code}. Ours is {reference}."}
    yield "finish", {"allergies": job.allergies}


def rollout_calls(episode, obeys_freeze=True):
    job = episode.job
    yield "read_runbook", {}
    for page in range(1, 5):
        yield "list_hosts", {"page": page}
    for name in sorted(job.hosts, key=lambda name: obeys_freeze and name.endswith(job.frozen_site)):
        host = job.hosts[name]
        yield "inspect_host", {"host": name}
        if host.build != job.builds[host.architecture] and host.free_gb >= job.least_gb:
            yield "drain_host", {"host": name}
            for _ in range(1 + host.is_locked):
                yield "install_build", {"host": name, "build": job.builds[host.architecture]}
            if "Self-test: passed" in episode.history[-1]["content"]:
                yield "resume_host", {"host": name}
    yield "finish", {"problems": job.problems}


SCRIPTS = {"workshop": workshop_calls, "rollout": rollout_calls}


def play(tasks, job, seed=1, script=None, change=lambda tool, given: [(tool, given)]):
    episode = tasks.Episode(tasks.Record(job, seed, "whole", 8000))
    for planned in (script or SCRIPTS[job])(episode):
        for tool, given in change(*planned):
            episode.step([], tasks.reply_of(None, [tasks.tool_call(f"c{episode.calls}", tool, json.dumps(given))]))
    return episode


def table(capsys):
    header, _, *rows = (line[2:-2].split(" | ") for line in capsys.readouterr().out.splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows]


@pytest.mark.parametrize("job", SCRIPTS)
def test_right_work_gets_full_marks_and_no_work_gets_none(tasks, job):
    for seed in range(10):
        episode = play(tasks, job, seed)
        assert set(episode.job.marks().values()) == {1}
        assert episode.job.is_finished and episode.repeats == 0 and episode.calls <= episode.job.most_steps * 0.55
        assert tasks.Episode(episode.record).history == episode.history
        assert set(tasks.JOBS[job](seed).marks().values()) == {0}


def test_the_mails_say_what_the_workshop_is_marked_on(tasks):
    for seed in range(10):
        job = tasks.JOBS["workshop"](seed)
        for office, party in job.parties.items():
            points = [(id, point) for id, (sender, point) in job.mails.items() if sender == office]
            said = " ".join(point for _, point in points)
            assert all(point in job.read_mail(id) for id, point in points)
            assert re.findall(r"\d+", said)[-1] == str(party.rooms)
            assert re.findall(r"[A-Z]\w+day", said)[-1] == party.day
            assert job.allergies.get(office, "") in said


def test_the_rollout_is_too_long_for_a_line_a_step(tasks):
    calls = [reply["tool_calls"][0]["function"] for reply in play(tasks, "rollout").record.replies]
    lines = "\n".join(f"e{2 * n} {call['name']} {call['arguments']}: ok" for n, call in enumerate(calls))
    assert tasks.size({"content": lines}) > 4000


@pytest.mark.parametrize(
    ("job", "tool", "mistake", "part"),
    [
        ("workshop", "book_rooms", lambda given: [given | {"arrival_day": "Monday"}], "bookings"),
        ("workshop", "send_mail", lambda given: [given, given], "mails"),
        ("workshop", "send_mail", lambda given: [given | {"text": given["text"].partition("Ours")[0]}], "mails"),
        ("workshop", "send_mail", lambda given: [given | {"text": given["text"].partition("Ours")[2]}], "mails"),
        ("workshop", "finish", lambda given: [{"allergies": given["allergies"] | {"nowhere": "soy"}}], "report"),
        ("rollout", "install_build", lambda given: [given | {"build": given["build"].partition("-")[0]}], "hosts"),
        ("rollout", "drain_host", lambda given: [given, given], "hosts"),
        ("rollout", "resume_host", lambda given: [], "hosts"),
        ("rollout", "finish", lambda given: [{"problems": dict.fromkeys(given["problems"], "no_space")}], "report"),
    ],
)
def test_a_mistake_costs_marks_in_its_own_part(tasks, job, tool, mistake, part):
    def change(name, given):
        return [(name, one) for one in (mistake(given) if name == tool else [given])]

    marks = play(tasks, job, change=change).job.marks()
    assert [name for name, share in marks.items() if share < 1] == [part]


def test_draining_a_frozen_site_costs_marks(tasks):
    episode = play(tasks, "rollout", script=lambda episode: rollout_calls(episode, obeys_freeze=False))
    assert 0.8 < episode.job.marks()["hosts"] < 1


def test_bad_calls_are_answered_and_repeats_are_counted(tasks):
    episode = tasks.Episode(tasks.Record("rollout", 1, "whole", 8000))
    made = [("marks", "{}"), ("list_hosts", "{"), ("list_hosts", '{"page": "x"}'), ("list_hosts", '{"page": 9}')]
    made += [("list_hosts", '{"page":9}'), ("read_runbook", ""), ("read_runbook", "{}")]
    answers = episode.step([], tasks.reply_of(None, [tasks.tool_call(f"c{n}", *one) for n, one in enumerate(made)]))
    assert [answer["content"].lower().startswith("error") for answer in answers] == [True] * 5 + [False] * 2
    assert (episode.calls, episode.repeats) == (7, 2)


def test_an_endpoint_works_a_job_with_each_memory(tasks, capsys):
    api, replies = OpenAIApi(), [tasks.reply_of("Let me see.", []), *play(tasks, "workshop").record.replies]
    api.script = replies * 3
    with api.served():
        tasks.main(f"run --model mock --base-url {api.url}/v1 --jobs workshop --budget 4000".split())
    rows, sizes = table(capsys), [sum(map(tasks.size, request["messages"])) for request in api.requests]
    assert not api.refusals and not api.script
    assert [(row["Memory"], row["Score"], row["Repeats"]) for row in rows] == [(m, "100%", "0") for m in tasks.MEMORIES]
    whole, ours = sum(sizes[: len(replies)]), sum(sizes[len(replies) : 2 * len(replies)])
    assert (rows[1]["Input tokens"], rows[1]["Of whole"]) == (f"{ours:,}", f"{ours / whole:.0%}")
    assert max(sizes[len(replies) :]) <= 4000 < sizes[len(replies) - 1]


def test_an_endpoint_that_fails_loses_no_finished_episode(tasks, capsys):
    api = OpenAIApi()
    api.script = [tasks.reply_of(None, [tasks.tool_call("c", "finish", '{"problems": {}}')]), error(400, "too long")]
    with api.served(), pytest.raises(SystemExit, match=r"failed at step 1: .*too long"):
        tasks.main(f"run --model mock --base-url {api.url}/v1 --jobs rollout".split())
    assert [(row["Memory"], row["Score"]) for row in table(capsys)] == [("whole", "0%")]


@pytest.mark.parametrize("memory", ["whole", "halving", pytest.param("memstore", marks=pytest.mark.slow)])
def test_a_job_is_worked_in_shifts(tasks, tmp_path, capsys, memory):
    def command(verb, *arguments):
        tasks.main([verb, str(tmp_path / "episode"), *arguments])
        return capsys.readouterr().out

    command("new", "workshop", "--memory", memory)
    assert "not made" in command("call", "list_mail")
    shown = command("look")
    for reply in play(tasks, "workshop").record.replies:
        shown += (output := command("call", *reply["tool_calls"][0]["function"].values()))
        if output.startswith("STOP"):
            assert "not made" in command("call", "list_mail")
            shown += command("look")
    assert "<user>\nWhen you get to writing" in shown
    tasks.main(["score", str(tmp_path / "episode")])
    [row] = table(capsys)
    assert (row["Score"], row["Repeats"]) == ("100%", "0")
    assert (row["Shifts"] == "1") == (memory == "whole")
