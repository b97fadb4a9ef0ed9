"""The options of `export_replicates`."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from tissue_core.limits import MAX_REPLICATES
from tissue_core.recipe import LayoutName

ExportFormat = Literal["physicell", "anndata", "parquet"]
VolumeMode = Literal["measured", "no_overlap", "definitions"]


class ExportOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Annotated[
        ExportFormat,
        Field(description="physicell: cell CSV and settings XML per replicate; anndata: for squidpy"),
    ] = "physicell"
    volumes: Annotated[
        VolumeMode,
        Field(description="PhysiCell volumes: from radii, shrunk to no overlap, or from settings_xml"),
    ] = "measured"
    settings_xml: Annotated[
        str | None, Field(description="Path of the user's own PhysiCell settings; copies are patched")
    ] = None
    type_map: Annotated[
        dict[str, str],
        Field(description="Cell type -> cell_definition name in settings_xml; * is a wildcard"),
    ] = {}
    arms: Annotated[
        list[str], Field(description="Ids of more ensembles (for a cohort, cohorts), exported as arms")
    ] = []
    include_source: Annotated[bool, Field(description="Also export the real region, as a control")] = False
    source_runs: Annotated[
        int | None,
        Field(
            ge=1, le=MAX_REPLICATES, description="PhysiCell seeds for the source; default: one per replicate"
        ),
    ] = None
    include_uniform: Annotated[
        bool, Field(description="Also an even packing with the source's neighbour pairs: a baseline")
    ] = False
    include_random: Annotated[
        bool, Field(description="Also an even packing with randomly assigned types: the control")
    ] = False

    @property
    def control_layouts(self) -> list[LayoutName]:
        """The layouts of the requested control arms, which the export generates."""
        is_included: dict[LayoutName, bool] = {"uniform": self.include_uniform, "random": self.include_random}
        return [layout for layout in is_included if is_included[layout]]
