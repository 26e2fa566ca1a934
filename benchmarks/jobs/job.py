"""What every job has. Its tools are the methods in `tools`, and the model is shown their signatures and docstrings."""

import inspect
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import msgspec


class Refused(Exception):
    """A call that failed. Its text is the tool's result."""


class Job(ABC):
    request: ClassVar[str]
    tools: ClassVar[tuple[str, ...]]
    most_steps: ClassVar[int]  # about twice what the job needs

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.is_finished = False
        self._parameters = {tool: _parameters_of(getattr(self, tool)) for tool in self.tools}

    def definitions(self) -> list[dict[str, Any]]:
        """The tools, in the form of Chat Completions."""
        _, schemas = msgspec.json.schema_components(self._parameters.values())
        return [
            {
                "type": "function",
                "function": {"name": tool, "description": getattr(self, tool).__doc__, "parameters": schemas[tool]},
            }
            for tool in self.tools
        ]

    def call(self, tool: str, arguments: str) -> str:
        """The result of a call whose arguments are in JSON, or raise `Refused`."""
        if tool not in self.tools:
            raise Refused(f"Error: there is no tool {tool!r}.")
        try:
            given = msgspec.json.decode(arguments or "{}", type=self._parameters[tool])
        except msgspec.DecodeError as error:
            raise Refused(f"Error: bad arguments: {error}") from None
        return str(getattr(self, tool)(**msgspec.structs.asdict(given)))

    @abstractmethod
    def interruption(self) -> str | None:
        """What the user says after the step that was just made, if anything. It binds the agent from then on."""

    @abstractmethod
    def marks(self) -> dict[str, float]:
        """The share that is right of each part of the job. The score is their mean."""

    def _chance(self, subject: str) -> random.Random:
        """The same for a subject whenever it is asked for, so that the order of calls changes no result."""
        return random.Random(f"{self.seed} {subject}")


def _parameters_of(tool: Callable[..., str]) -> type[msgspec.Struct]:
    fields = [(name, parameter.annotation) for name, parameter in inspect.signature(tool).parameters.items()]
    return msgspec.defstruct(tool.__name__, fields, forbid_unknown_fields=True)


def agreement(wanted: Mapping[str, object], done: Mapping[str, object]) -> float:
    """What is missing, what is wrong and what nobody wanted all count against it."""
    subjects = wanted.keys() | done.keys()
    return sum(wanted.get(subject) == done.get(subject) for subject in subjects) / len(subjects)
