import pytest

from memstore.llm.summarizer import OpenAISummarizer
from tests.support.hosted import OpenAIApi


@pytest.fixture
def api():
    return OpenAIApi()


@pytest.fixture
def with_model(open_store, api):
    """Opens the test's store with a summariser on the mock API."""

    def with_model(name="store", schedule=False, **options):
        return open_store(name, schedule=schedule, summarizer=OpenAISummarizer("mock", api.client(), **options))

    return with_model
