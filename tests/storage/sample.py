"""Makes the sample store of the current format: python -m tests.storage.sample

Run it only for a format that has not been released. The sample of a released one never changes.
"""

import json
import shutil
import tempfile
from pathlib import Path

import memstore
from memstore.cli.output import plain
from memstore.storage.tables import FORMAT_VERSION
from tests.support.clock import Clock
from tests.support.messages import assistant, step, system, user, work

SAMPLES = Path(__file__).with_name("samples")
VIEWS = (
    "events tool_calls chunks hourly daily session_summaries lineage pins notes decisions proposals artifacts seams"
    " forgettings sessions folds model_calls scores compactions"
).split()


def fill(store, clock):
    lead, helper = store.session("lead", "team", {"user": "é"}), store.session("helper", "team")
    lead.log_many([system("You fix builds."), user("Port the parser. Never edit vendor/.")])
    failed = lead.log_many([*work(8), *step("pytest", "FAILED test_parse.py\nexit code 1")])[-1]
    odd = helper.log(user("nul \0, lone \ud83d, 记忆"), key="odd", meta={"n": 1})
    store.forget([helper.log("a mistake")])
    lead.decide("Use Postgres", "it is there", key="db", shared=True)
    lead.context(600)
    clock.advance(days=1)
    lead.decide("Use SQLite", "it is smaller", key="db", refs=[failed], shared=True)
    store.resolve(lead.note("hypothesis", "It is the cache"), "refuted", "still slow")
    store.accept(helper.propose_pin("Never push"))
    store.pin("Be brief", "preference")
    lead.attach("parser.c", "int parse(void);\n")
    lead.seam("second part")
    lead.log_usage("small", {"input_tokens": 5, "output_tokens": 1})
    lead.score("solved", 1)
    lead.context(600)
    store.compact(force=True)
    lead.log(assistant("This one is not sealed."))
    return odd


def views(store):
    return {view: plain(store.sql(f"from {view} order by all").to_pylist()) for view in VIEWS}


def main():
    folder, clock = SAMPLES / f"v{FORMAT_VERSION}", Clock()
    shutil.rmtree(folder, ignore_errors=True)
    with (
        tempfile.TemporaryDirectory() as scratch,
        memstore.open(scratch, "Europe/Berlin", schedule=False, clock=clock) as store,
    ):
        odd = fill(store, clock)
        store.backup(folder / "store")
        contents = {"keyed": odd, "message": store.get(odd).message, "views": views(store)}
    (folder / "store" / ".lease").unlink(missing_ok=True)
    (folder / "contents.json").write_text(json.dumps(contents, indent=1) + "\n", encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
