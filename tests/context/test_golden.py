import json
from pathlib import Path

import pytest

from memstore.cli.demo import demo_store
from tests.support.golden import assert_matches
from tests.support.promises import checked_context

GOLDEN = Path(__file__).with_name("golden")


@pytest.mark.parametrize(
    ("format", "budget"), [("text", 500), ("text", 4000), ("openai", 1500), ("responses", 1500), ("anthropic", 1500)]
)
def test_the_demos_contexts(format, budget):
    with demo_store(None) as store:
        context = checked_context(store.session("invoices"), budget, format=format)
    sent = json.dumps({"system": context.system, "messages": context.messages}, indent=1, ensure_ascii=False)
    assert_matches(
        GOLDEN / f"{format}-{budget}.txt", f"{context.text if format == 'text' else sent}\n\n{context.receipt}\n"
    )
