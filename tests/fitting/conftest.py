import pytest

from tests.fitting.lists import BUDGET


@pytest.fixture(params=["same process", "after a restart"])
def fit(request, open_store):
    """The answer never depends on what a process remembers."""
    store = open_store()

    def fit(messages, budget=BUDGET, **options):
        opened = store if request.param == "same process" else open_store()
        return opened.session("work").fit(messages, budget, **options).messages

    return fit
