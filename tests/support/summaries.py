"""The model behind a proxy's summariser: the strict stand-ins, kept apart from those that script the agent's turns."""

import json

import httpx2

import memstore
from tests.support.gemini import GeminiApi
from tests.support.hosted import AnthropicApi, OpenAIApi, passages_in
from tests.support.waiting import eventually

MARK = "noted by the model"


def marked(text):
    """A finding that a context can be searched for, and the progress."""
    passages = [one for one in passages_in(text) if one["from"] != "user, earlier"]
    first, last = passages[0]["refs"], passages[-1]["refs"]
    claims = [("finding", first, f"Step {first[0]} was {MARK}."), ("progress", last, f"The work reached {last[0]}.")]
    return {"claims": [{"kind": kind, "refs": refs, "text": text} for kind, refs, text in claims]}


def wait_for_claims(path):
    """For a mock of the agent's model, which could otherwise finish its whole script before the first summary."""
    with memstore.open(path, read_only=True) as store:
        eventually(lambda: len(store.sql("select 1 from chunks where summarizer <> 'extractive'")))


class SummaryModel:
    """`answer(passages)` gives the JSON, or a whole response. `refuse(request)` may give a response in its place."""

    def __init__(self):
        self.requests, self.answer, self.refuse = [], marked, lambda request: None
        self._openai, self._anthropic, self._gemini = OpenAIApi(), AnthropicApi(), GeminiApi()
        self._openai.answer = self._anthropic.answer = lambda text: self.answer(text)

    @property
    def refusals(self):
        return self._openai.refusals + self._anthropic.refusals + self._gemini.refusals

    def is_for(self, request):
        return isinstance(request.body, dict) and "Each input line is a passage of an agent" in str(request.body)

    def __call__(self, request):
        self.requests.append(request)
        path = request.path.partition("?")[0]
        api = self._anthropic if path.endswith("/messages") else self._gemini if ":" in path else self._openai
        if api is self._gemini:
            api.script.append([{"text": json.dumps(self.answer(request.body["contents"][0]["parts"][0]["text"]))}])
        sent = httpx2.Request("POST", api.url + path, headers=request.headers, content=json.dumps(request.body))
        return self.refuse(request) or api(sent)
