"""The made-up jobs of tasks.py. Each follows from its seed, keeps its facts in tool results, and scores the work."""

from jobs.job import Job
from jobs.rollout import Rollout
from jobs.workshop import Workshop

JOBS: dict[str, type[Job]] = {"workshop": Workshop, "rollout": Rollout}
