import random
import string

from tests.support.messages import assistant, user


def crowd_out(store, group, budget=4000):
    """Log so many later tickets that the group's notebook has room for nothing before them, and only evidence does."""
    letters = random.Random(0)

    def ticket(number):
        names = ("".join(letters.choices(string.ascii_lowercase, k=3)) + "q" for _ in range(8))
        return assistant(f"Pelicans PL{number}: {' '.join(names)}.")

    for chat in range(20):
        tickets = (ticket(10_000 + 100 * chat + n) for n in range(budget // 400))
        store.session(f"crowd-{chat}", group=group).log_many(one for reply in tickets for one in (user("ok"), reply))
