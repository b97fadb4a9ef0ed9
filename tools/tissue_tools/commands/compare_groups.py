"""The compare_groups tool: tests whether the groups of a stored cohort differ in a contact."""

from typing import Annotated

from pydantic import Field

from tissue_core.errors import TissueError
from tissue_core.work import Work
from tissue_tools.cohort import open_cohort
from tissue_tools.cohort.contacts import describe_ignored_radius
from tissue_tools.cohort.groups import GroupComparisonResult, compare_cohort_groups
from tissue_tools.framework.tool import define_tool
from tissue_tools.framework.workspace import Workspace
from tissue_tools.options.contact import ContactOptions
from tissue_tools.options.parameters import Location


@define_tool("Compare a cohort's groups")
def compare_groups(
    workspace: Workspace,
    cohort: Annotated[Location, Field(description="A cohort_id from run_cohort, or its directory.")],
    *,
    contact: ContactOptions = ContactOptions(),
    work: Work = Work(),
) -> GroupComparisonResult:
    """Tests whether a cohort's groups differ in the fraction of contact_from cells in contact with
    contact_to: jointly, then in corrected pairs. Each patient is one sample; replicates never count.
    """
    if not (record := open_cohort(workspace, cohort)):
        raise TissueError(
            f"cohort: {cohort} is not a cohort. Give a cohort_id from run_cohort or list_workspace."
        )
    result = compare_cohort_groups(workspace, record, contact, work)
    result.notes = [*describe_ignored_radius(contact), *result.notes]
    return result
