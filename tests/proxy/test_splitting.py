import json
import random

import pytest

from memstore.proxy.splitting import Splitter


@pytest.mark.parametrize("indent", [None, 1])
def test_a_body_is_split_as_a_plain_parser_reads_it_whatever_came_before(indent):
    pick, splitter, messages = random.Random(indent), Splitter(), []
    for _ in range(400):
        del messages[pick.choice([len(messages)] * 4 + [pick.randint(0, len(messages))]) :]
        texts = pick.choices(
            ["ok", '"}, {"role": "user"}]', "[0", "\ud83d" * (pick.random() < 0.05)], k=pick.randint(0, 3)
        )
        messages += [{"role": "user", "content": text} for text in texts]
        twin = {"examples": [*messages]} if pick.random() < 0.3 else {}
        body = {"model": "m", **twin, "messages": messages, "seed": pick.random()}
        rest, listed = splitter.split(json.dumps(body, indent=indent).encode(), "messages")
        assert rest | {"messages": listed} == body
