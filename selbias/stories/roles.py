"""The part that each of a model's variables plays in a story."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pymc as pm

from selbias.errors import DataError, listing, suggestion
from selbias.stories.blueprint import Blueprint


@dataclass(frozen=True, kw_only=True, eq=False)
class Roles:
    """A blueprint, and the names that `Story` documents."""

    blueprint: Blueprint
    name: str
    x: str
    y: str
    selected: str
    propensity: str | None
    latent: tuple[str, ...]
    outcomes: tuple[str, ...]
    units: tuple[str, ...]

    def __post_init__(self) -> None:
        blueprint, columns = self.blueprint, self.blueprint.columns
        single = [self.x, self.y, self.selected, *([self.propensity] if self.propensity else [])]
        roles = [*single, *self.latent, *(name for name in self.outcomes if name != self.y)]
        for role in (*roles, *self.units):
            if role not in columns:
                raise DataError(
                    f"The model has no variable {role!r} with dims={blueprint.dim!r}. "
                    f"{suggestion(role, columns)}"
                )
            if roles.count(role) > 1:
                raise DataError(
                    f"{role!r} has two roles among x, y, selected, latent, outcomes and propensity."
                )
        if wide := [name for name in (*single, *self.units) if name in blueprint.items]:
            raise DataError(
                f"{listing(wide)} has several items, where one number per person is needed. Add "
                "their sum or mean as a pm.Deterministic, and name that."
            )
        if given := {self.y, self.selected, *self.latent, *self.outcomes} & {*blueprint.covariates}:
            raise DataError(f"A story draws {listing(given)}, which therefore cannot be pm.Data.")
        drawn = blueprint.random_columns
        if rigid := [n for n in self.units if n not in drawn or "float" not in drawn[n].dtype]:
            raise DataError(f"units= takes continuous random variables, unlike {listing(rigid)}.")

    @cached_property
    def selected_only(self) -> tuple[str, ...]:
        """The outcomes, the items that they are computed from, and what is computed from those."""
        blueprint = self.blueprint
        own = {parent for name in (self.y, *self.outcomes) for parent in blueprint.parents(name)}
        own = own & {*blueprint.random_columns} - {*self.latent, *blueprint.parents(self.x)}
        followers = {name for name in blueprint.columns if blueprint.parents(name) <= own}
        hidden = {self.y, *self.outcomes, *own, *followers} - {self.selected}
        return tuple(name for name in blueprint.columns if name in hidden)

    @cached_property
    def on_file(self) -> list[str]:
        """What an employer could have for everyone."""
        unknown = {*self.latent, *self.selected_only, self.selected, "propensity"}
        return [
            name
            for name in self.blueprint.columns
            if name in (self.x, self.propensity)
            or not unknown & {name, *self.blueprint.parents(name)}
        ]


def blueprint_of(model: Any, selected: str) -> Blueprint:
    """Take a model apart, with the people on the selection variable's dim."""
    if isinstance(model, Blueprint):
        return model
    if isinstance(model, pm.Model) and model.named_vars and selected not in model.named_vars:
        hint = suggestion(selected, model.named_vars)
        raise DataError(f"selected= names {selected!r}, which is not in the model. {hint}")
    dims: Sequence[Any] = getattr(model, "named_vars_to_dims", {}).get(selected) or [None]
    if dims[0] is None:
        raise DataError(
            "A story needs a pm.Model with a dim for the people, such as coords={'applicant': "
            "range(n)}, and that dim on every variable that has a value for each of them."
        )
    return Blueprint(model, dims[0])
