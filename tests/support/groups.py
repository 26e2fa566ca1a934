from tests.support.messages import assistant, user


def crowd_out(store, group, budget=4000):
    """Log so many later tickets that the group's notebook has room for nothing before them, and only evidence does."""
    for chat in range(20):
        numbers = [10_000 + 1000 * chat + 5 * n for n in range(budget // 400)]
        tickets = (" ".join(f"PL{number + n}" for n in range(5)) for number in numbers)
        replies = (assistant(f"Pelicans {listed}.") for listed in tickets)
        store.session(f"crowd-{chat}", group=group).log_many(
            message for reply in replies for message in (user("ok"), reply)
        )
