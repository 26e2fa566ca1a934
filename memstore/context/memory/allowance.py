"""A token allowance that sections draw on."""

from memstore.model.tokens import Tokenizer


class Allowance:
    def __init__(self, tokens: int, count: Tokenizer) -> None:
        self.left, self.count = tokens, count

    def cost(self, line: str) -> int:
        return self.count(line) + 1

    def take(self, *lines: str) -> bool:
        """Pay for the lines if all of them fit."""
        if sum(map(len, lines)) > self.left * 16:
            return False
        return self.spend(sum(self.cost(line) for line in lines if line))

    def spend(self, tokens: int) -> bool:
        if tokens > self.left:
            return False
        self.left -= tokens
        return True
