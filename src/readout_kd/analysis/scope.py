"""Which images a dataset's scores are on. Scores of different scopes are never averaged."""

from enum import Enum


class Scope(Enum):
    """The values are the planner's names for them."""

    NEW_DOMAIN = "new_domain"
    # Where no domain is held out: with a test split of the dataset's own, and without one.
    TEST = "test_split"
    VALIDATION = "validation"

    @property
    def label(self) -> str:
        """Short enough for a column's heading."""
        return "new domain" if self is Scope.NEW_DOMAIN else f"same-domain {self.name.lower()}"

    @property
    def phrase(self) -> str:
        return "on a new domain" if self is Scope.NEW_DOMAIN else f"on {self.label} images"

    @property
    def split(self) -> str:
        """The prefix of the scores and predictions that stand for a run."""
        return "val" if self is Scope.VALIDATION else "test"

    @property
    def splits(self) -> dict[str, str]:
        """Every split that a run has predictions for, with its title."""
        return {scope.split: scope.label.capitalize() for scope in (Scope.VALIDATION, self)}

    @property
    def caveat(self) -> str:
        """What a reader must know of a same-domain score."""
        caveat = f"Scores {self.phrase} say nothing about a new domain."
        if self is Scope.VALIDATION:
            caveat += " These images also chose the checkpoint, so the scores are a little high."
        return caveat
