"""What the transforms that draw on recordings share."""

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar, cast

import orjson
from pydantic import BeforeValidator

from synthkit.augment.base import Transform
from synthkit.augment.chain import Context, UsingBanks
from synthkit.banks.catalog import Catalog
from synthkit.banks.settings import BankSettings, BankUse, Role, Selection
from synthkit.errors import Key, SettingError, SynthkitError
from synthkit.runtime.workers import Workers
from synthkit.settings import as_text


def as_json(part_of_plan: object) -> Any:
    """As it will be read back from a stored plan."""
    return orjson.loads(orjson.dumps(part_of_plan))


def _as_name(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else as_text(value)


Resource = TypeVar("Resource")
BankOrPath = Annotated[str, BeforeValidator(_as_name)]


class FromBank(Transform, Selection, UsingBanks):
    role: ClassVar[Role]
    bank: BankOrPath | None = None
    """The bank's name under `banks`. In plain Python, a folder or a file."""

    def uses(self, key: Key) -> list[BankUse]:
        return [BankUse(self, self.role, key)] if self.bank else []

    def catalog(self, context: Context) -> Catalog | None:
        """The recipe's banks or, outside a recipe, the one folder."""
        if not self.bank or (context.catalog and self.bank in context.catalog.banks):
            return context.catalog
        return self._cached(context, "catalog", lambda: self._open(str(self.bank), context.split))

    def _cached(self, context: Context, kind: str, build: Callable[[], Resource]) -> Resource:
        """Something that is built once for a split, such as a pool of rooms."""
        key = (kind, context.split, context.seed, context.channels)
        # A recipe's banks belong to its context. A folder belongs to the transform that names it.
        resources = context.resources.setdefault(self._identity, {}) if context.catalog else self._resources
        if key not in resources:
            resources[key] = build()
        return cast(Resource, resources[key])

    @cached_property
    def _identity(self) -> str:
        """Equal for transforms of equal settings, in any process."""
        return f"{self.name} {self.model_dump_json()}"

    @cached_property
    def _resources(self) -> dict[object, Any]:
        return {}

    def _open(self, bank: str, split: str) -> Catalog:
        path = Path(bank).expanduser()
        place = {"path": path.parent, "include": path.name} if path.is_file() else {"path": path}
        try:
            catalog = Catalog(
                {bank: BankSettings.model_validate(place | {"split": "shared"})},
                self.uses(()),
                [split],
                Workers(),
            )
        except SettingError as error:
            raise SynthkitError(f"{self.name}: {error.cause}") from None
        catalog.refuse_unusable()
        return catalog
