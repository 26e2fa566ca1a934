import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import memstore
from tests.support.messages import user, work
from tests.support.older import python_path_with
from tests.support.waiting import eventually

TOPICS = ({"puppy", "dog"}, {"sedan", "car"}, {"flute", "instrument"})


class Topics:
    """Gives words of one topic the same direction."""

    def __init__(self, name="topics"):
        self.name, self.texts = name, []

    def embed(self, texts):
        self.texts += texts
        return [[*(float(bool(topic & set(text.split()))) for topic in TOPICS), 0.1] for text in texts]


def fill(store, session="work"):
    return store.session(session).log_many([user("we got a puppy"), user("I sold the sedan"), *work(3)])[:2]


def first(store, query, **options):
    return [hit.ref for hit in store.search(query, limit=1, **options)]


def test_meaning_finds_what_words_do_not_and_exact_text_still_wins(open_store):
    store = open_store(embedder=Topics())
    puppy, sedan = fill(store)
    other, _ = fill(store, "other")
    assert first(store, "dog") == []
    store.compact(force=True)
    assert (first(store, "dog", session="work"), first(store, "car", session="work")) == ([puppy], [sedan])
    assert first(store, "dog", session="other") == [other]
    assert first(open_store(embedder=Topics(), read_only=True), "dog", session="work") == [puppy]
    assert first(store, "dog", since="2030-01-01") == []
    exact = store.session("work").log("hot dog")
    assert first(store, "dog") == [exact]


def test_a_record_is_embedded_once_until_the_model_changes(open_store):
    embedder, changed = Topics(), Topics("topics-2")
    store = open_store(embedder=embedder)
    puppy, _ = fill(store)
    store.compact()
    open_store(embedder=embedder).compact(force=True)
    assert embedder.texts.count("we got a puppy") == 1
    store = open_store(embedder=changed)
    assert first(store, "dog") == [] and "has embedded nothing yet" in store._services.search.status()
    store.compact()
    assert changed.texts == embedder.texts and first(store, "dog") == [puppy]


@pytest.mark.parametrize("kept", [0, 0.1, 0.9])
def test_a_torn_file_is_made_good(open_store, kept):
    store = open_store(embedder=Topics())
    puppy, _ = fill(store)
    store.compact()
    path = store.path / "search/vectors/vectors.sqlite"
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * kept)] + b"\xff" * 40)
    store = open_store(embedder=Topics())
    assert first(store, "dog") == []
    store.compact()
    assert first(store, "dog") == [puppy]


def test_a_forget_drops_only_the_forgotten_vectors(open_store):
    embedder = Topics()
    store = open_store(embedder=embedder)
    puppy, sedan = fill(store)
    store.session("private-name").log("a flute")
    store.compact(force=True)
    plain, embedder.texts = open_store(), []
    plain.forget(refs=[puppy])
    plain.forget(session="private-name")
    store.compact()
    assert not embedder.texts
    vectors = store._services.search._vectors.file
    assert not any(block["vector"][:, [0, 2]].any() for block in vectors.blocks)
    assert b"private-name" not in (store.path / "search/vectors/vectors.sqlite").read_bytes()
    assert first(store, "car") == [sedan]


def test_a_forgotten_copy_of_a_text_is_no_hit_before_its_vector_is_purged(open_store, monkeypatch):
    store = open_store(embedder=Topics())
    gone, kept = store.session("work").log_many([user("we got a puppy")] * 2)
    store.compact(force=True)
    monkeypatch.setattr(type(store._services.search._vectors), "purge", lambda self: None)  # as after a crash
    store.forget(refs=[gone])
    assert [hit.ref for hit in store.search("puppy") if hit.ref[0] == "e"] == [kept]


def test_vectors_in_an_older_file_are_made_again_and_outlast_no_forget(open_store):
    store = open_store(embedder=Topics())
    puppy, sedan = fill(store)
    store.compact(force=True)
    folder = store.path / "search/vectors"
    (folder / "vectors.sqlite").unlink()
    (folder / "vectors.bin").write_bytes(b"older rows")
    assert first(open_store(embedder=Topics(), read_only=True), "sedan") == [sedan]
    open_store().forget(refs=[puppy])
    assert not (folder / "vectors.bin").exists()
    store = open_store(embedder=Topics())
    store.compact()
    assert first(store, "car") == [sedan]


def test_a_forget_during_embedding_leaves_no_vector(open_store):
    class Interrupted(Topics):
        def embed(self, texts):
            if not self.texts:
                open_store().forget(refs=[puppy])
            return super().embed(texts)

    store = open_store(embedder=Interrupted())
    puppy, sedan = fill(store)
    store.compact()
    store.compact()
    assert not any(block["vector"][:, 0].any() for block in store._services.search._vectors.file.blocks)
    assert first(store, "car") == [sedan]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda texts: 1 / 0, "ZeroDivisionError"),
        (lambda texts: [], "one vector of numbers"),
        (lambda texts: [[float("nan")]] * len(texts), "one vector of numbers"),
        (lambda texts: [[1.0, 2.0]] * len(texts), "2 dimensions"),
    ],
)
def test_a_failing_embedder_leaves_search_by_words_and_status_says_why(open_store, cli, answer, cause):
    store = open_store(embedder=(embedder := Topics()))
    puppy, _ = fill(store)
    store.compact()
    embedder.embed = answer
    assert first(store, "puppy") == [puppy]
    store.session("work").log("a flute")
    assert store.compact(force=True).sealed
    assert cause in store._services.search.status() and cause in cli("status")
    del embedder.embed
    store.compact()
    assert first(store, "instrument") and "words and meaning" in store._services.search.status()


def test_a_stuck_embedder_blocks_neither_the_agent_nor_sealing_nor_close(open_store, clock):
    entered, release = threading.Event(), threading.Event()

    class Stuck(Topics):
        def embed(self, texts):
            entered.set()
            release.wait()
            return super().embed(texts)

    fill(open_store())
    clock.advance(days=2)
    store = open_store(embedder=Stuck(), schedule=True)
    try:
        eventually(entered.is_set)
        eventually(lambda: list((store.path / "segments").rglob("*.parquet")))
        ref = store.session("work").log(user("where is the flute?"))
        assert "flute" in store.session("work").context(300, query="puppy").text
        assert first(store, "flute") == [ref]
        store.close()
    finally:
        release.set()


def test_an_embedder_needs_a_name_and_a_method(open_store):
    with pytest.raises(memstore.InvalidInput, match="embed method"):
        open_store(embedder=lambda texts: texts)


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            assert (self.path, body["model"], body["encoding_format"]) == ("/v1/embeddings", "small", "float")
            assert all(body["input"]) and self.headers["Authorization"] == "Bearer none"
            vectors = enumerate(Topics().embed(body["input"]))
            data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in vectors]
            self.send_response(200)
            self.send_header("Content-Type", "text/html" if server.page else "application/json")
            self.end_headers()
            self.wfile.write(server.page or json.dumps({"object": "list", "data": data[::-1]}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.page = None
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_compatible_server(open_store, server):
    store = open_store(embedder=memstore.OpenAIEmbedder("small", base_url=f"http://127.0.0.1:{server.server_port}/v1"))
    puppy, _ = fill(store)
    store.compact()
    assert first(store, "dog") == [puppy]
    server.page = b"<html>Sign in</html>"
    assert first(store, "puppy") == [puppy] and "holds no embeddings" in store._services.search.status()


def test_a_folder_with_no_model_is_named(tmp_path):
    pytest.importorskip("onnxruntime", reason="it comes late to a new Python")
    with pytest.raises(memstore.Unavailable, match=f"tokenizer.json in the model {tmp_path}"):
        memstore.LocalEmbedder(tmp_path).embed(["text"])


@pytest.mark.slow
def test_the_local_model_from_the_hub_and_from_a_folder(open_store, cli):
    embedder = memstore.LocalEmbedder()
    store = open_store(embedder=embedder)
    puppy, sedan = fill(store)
    store.session("work").log("长" * 5000)
    store.compact(force=True)
    assert (first(store, "Do they own any pets?"), first(store, "vehicle purchase")) == ([puppy], [sedan])
    assert json.loads(cli("search", "canine", "--model", embedder.name, "--json"))[0]["ref"] == puppy
    folder = Path(embedder._file("tokenizer.json")).parent
    assert memstore.LocalEmbedder(folder).embed(["a dog"]) == embedder.embed(["a dog"])


@pytest.mark.slow
def test_the_oldest_tokenizers_gives_the_same_vectors():
    texts = ["a dog", "a long text " * 200]
    code = "import json, sys, memstore; print(json.dumps(memstore.LocalEmbedder().embed(sys.argv[1:])))"
    env = os.environ | {"PYTHONPATH": python_path_with("tokenizers==0.21.0")}
    printed = subprocess.run([sys.executable, "-c", code, *texts], env=env, capture_output=True, check=True).stdout
    assert json.loads(printed) == memstore.LocalEmbedder().embed(texts)
