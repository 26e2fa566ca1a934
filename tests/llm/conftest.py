import pytest

from memstore.llm.summarizer import AnthropicSummarizer, OpenAISummarizer
from tests.support.hosted import AnthropicApi, OpenAIApi


@pytest.fixture
def api(request):
    """Anthropic's for a test whose `kind` is "messages"."""
    is_anthropic = hasattr(request.node, "callspec") and request.node.callspec.params.get("kind") == "messages"
    return AnthropicApi() if is_anthropic else OpenAIApi()


@pytest.fixture
def with_model(open_store, api):
    """Opens the test's store with a summariser on the mock API."""

    def with_model(name="store", schedule=False, **options):
        if isinstance(api, AnthropicApi):
            options.pop("api", None)
        kind = AnthropicSummarizer if isinstance(api, AnthropicApi) else OpenAISummarizer
        return open_store(name, schedule=schedule, summarizer=kind("mock", api.client(), **options))

    return with_model
