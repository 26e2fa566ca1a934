from tests.support.messages import assistant, user


def crowd_out(store, group, budget=4000):
    """Log so many later chats that the group's notebook reaches none before them, and only evidence does."""
    for chat in range(20):
        facts = (f"Pelican {chat}-{n} weighs {chat + n} kg." for n in range(budget // 100))
        store.session(f"crowd-{chat}", group=group).log_many(
            [user(f"Who is in flock {chat}?"), assistant(" ".join(facts))]
        )
