"""A cancelled call does not start its next long step."""

import pytest

from tissue_core.work import Work
from tissue_tools import api
from tissue_tools.framework.jobs import JobCancelledError
from tissue_tools.readers import ReadOptions, open_cell_table


def make_cancelling_work(condition):
    """Return a `Work` that is cancelled as soon as `condition()` is true."""

    def check_cancellation():
        if condition():
            raise JobCancelledError

    return Work(check=check_cancellation)


def test_no_picture_is_drawn_after_a_cancellation(workspace):
    with pytest.raises(JobCancelledError):
        api.fit_density_model(
            workspace, "example", work=make_cancelling_work(workspace.resolve_path("models").exists)
        )
    [model] = workspace.resolve_path("models").iterdir()
    work = make_cancelling_work(lambda: any(workspace.root.glob("ensembles/*/replicate_000.csv")))
    with pytest.raises(JobCancelledError):
        api.generate_replicates(workspace, model, n=1, work=work)
    assert not workspace.resolve_path("pictures").exists()


def test_the_outline_that_a_mask_is_cut_from_can_be_cancelled(workspace):
    options = ReadOptions(mask="0,0,100,100", mask_exclude=["*"])
    [region_builder] = open_cell_table("example", options, workspace.resolve_input_path).selected_regions
    with pytest.raises(JobCancelledError):
        region_builder.read(make_cancelling_work(lambda: True))
