"""The options that define a contact between two cell types."""

from pydantic import BaseModel, ConfigDict, Field

from tissue_core.errors import TissueError
from tissue_core.statistics import ContactRule


class ContactOptions(BaseModel):
    """A pair of cell types, and the rule that decides whether two cells are in contact."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    contact_from: str | None = Field(
        default=None,
        description="With contact_to: the fraction of this type's cells in contact with that type.",
    )
    contact_to: str | None = Field(default=None, description="The other type of that pair.")
    contact_radius: float = Field(
        default=ContactRule.radius, gt=0, description="Centres this close, in µm, are in contact."
    )
    touching: bool = Field(
        default=False, description="Judge contact by cell size instead: within 1.25 (r1 + r2)."
    )

    def get_pairs(self) -> list[tuple[str, str]]:
        """Return [(contact_from, contact_to)], or an empty list if neither is set."""
        if self.contact_from is None and self.contact_to is None:
            return []
        if self.contact_from is None or self.contact_to is None:
            raise TissueError(
                f"contact_from is {self.contact_from!r} and contact_to is {self.contact_to!r}. A contact "
                "needs two types. Give both contact_from and contact_to."
            )
        return [(self.contact_from, self.contact_to)]
