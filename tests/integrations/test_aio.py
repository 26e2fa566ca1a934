import asyncio

import pytest

from memstore import InvalidInput
from tests.support.loops import while_locked
from tests.support.messages import user


def test_async_calls_give_what_the_plain_ones_do_and_leave_the_loop_free(store, session):
    async def main():
        assert await while_locked(store, session.aio.log(user("one"), key="k", meta={"a": 1})) == "e1"
        assert await while_locked(store, session.aio.log_many([user("two")])) == ["e2"]
        assert await session.aio.context(500, format="text", as_of=1) == session.context(500, format="text", as_of=1)
        with pytest.raises(InvalidInput):
            await session.aio.log(3)

    asyncio.run(main())
    assert store.get("e1").meta == {"a": 1}
