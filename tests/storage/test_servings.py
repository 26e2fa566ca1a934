from memstore.model.records import Serving


def test_servings_are_found_by_number_format_and_position_and_go_with_their_session(store, session):
    session.log("x")
    with store._log.write("work") as writer:
        for upto, format in ((1, "openai"), (4, "anthropic"), (4, "openai"), (9, "openai")):
            writer.append_serving(Serving("work", 0, upto, 0, format, "{}", f'["{format} {upto}"]'))
    with store._log.read() as reader:

        def numbers(**options):
            return [serving.number for serving in reader.servings("work", **options)]

        assert numbers() == [1, 2, 3, 4] and numbers(after_number=2) == [3, 4]
        assert numbers(format="openai", since_upto=3) == [1, 3, 4] and numbers(since_upto=5) == [3, 4]
        assert list(reader.serving_parts("work", 2)) == ['["anthropic 4"]', '["openai 1"]']
    store.forget(session="work")
    with store._log.read() as reader:
        assert reader.servings("work") == []


def deliveries(store, name="work"):
    with store._log.read(name) as reader:
        return [(one.upto, one.tokens) for one in reader.deliveries(name)]


def test_a_context_is_recorded_with_the_next_write_and_goes_with_its_session(store, session):
    contexts = []
    for write in (session.log, lambda text: session.log_many([text, text]), session.pin, session.log):
        write("x")
        assert deliveries(store) == [(one.position, one.tokens) for one in contexts]
        contexts.append(session.context(1000))
        session.context(1000)
        session.context(1000, as_of=1)
        assert len(deliveries(store)) == len(contexts) - 1
    store.forget(session="work")
    session.log("y")
    session.context(2000)
    assert deliveries(store) == []
