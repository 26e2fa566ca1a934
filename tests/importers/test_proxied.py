from memstore.importers.keys import hand_to_proxy, take_from_proxy
from memstore.session import parts_of
from tests.support.messages import rows
from tests.support.transcripts import claude, write


def test_a_session_that_goes_to_the_proxy_and_back_has_each_event_once(store, clock, tmp_path):
    session, records = store.session("s1"), []
    services, target = parts_of(session)

    def say(text):
        clock.advance(seconds=1)
        records.append(claude("user", text, timestamp=clock.now.isoformat()))
        store.import_file(write(tmp_path / "s1.jsonl", records))

    def proxy_sees(*texts):
        hand_to_proxy(services.recorder, target)
        session.log_many({"role": "user", "content": text} for text in texts)

    say("one")
    proxy_sees("one", "two")
    say("two")
    proxy_sees()
    take_from_proxy(services.recorder, "s1")
    say("three")
    query = "select text from events where not retracted order by position"
    assert rows(store, query) == [("one",), ("two",), ("three",)]
    proxy_sees("three")
    assert rows(store, query) == [("one",), ("two",), ("three",)]
