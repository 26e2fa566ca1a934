"""Several conversations on one event loop, which never waits for the disk."""

import asyncio

import memstore


async def converse(session: memstore.Session, order: int) -> str:
    await session.aio.log({"role": "user", "content": f"Where is order {order}?"})
    return (await session.aio.context(2000, format="text")).text


async def main(store: memstore.Store) -> None:
    for text in await asyncio.gather(*(converse(store.session(f"customer-{n}"), 100 + n) for n in range(3))):
        print(text)


with memstore.open(".memstore") as store:
    asyncio.run(main(store))
