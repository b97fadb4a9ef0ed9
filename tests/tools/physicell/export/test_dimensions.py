"""Volumes get 3D runs, and flat tissues beside them get 2D runs."""

from dataclasses import replace

import numpy as np
import pytest

from support.physicell_runs import USER_SETTINGS_PATH, make_random_cells, write_runs
from tissue_core.errors import TissueError
from tissue_tools.physicell.export.dimensions import convert_to_3d
from tissue_tools.physicell.export.settings import Settings

RANDOM_VOLUME = replace(make_random_cells(z=np.linspace(100, 250, 240)), is_volume=True)
PLANAR_MOTILITY = "<motility><options><enabled>false</enabled><use_2D>true</use_2D></options></motility>"
SETTINGS_TEXT = USER_SETTINGS_PATH.read_text().replace(
    "<cell_interactions>", f"{PLANAR_MOTILITY}<cell_interactions>"
)


def get_2d_flags(run):
    """Return the distinct values of use_2D, in the domain and in the motility of all definitions."""
    assert run.xml.find(".//motility/options/use_2D") is not None
    return {element.text for element in run.xml.iter("use_2D")}


@pytest.mark.parametrize("use_2d", [None, "true", "false"], ids=["default", "user's 2D", "user's 3D"])
def test_a_volume_runs_in_3d_and_a_flat_tissue_beside_it_in_2d(workspace, tmp_path, use_2d):
    options = {}
    if use_2d:
        path = tmp_path / "settings.xml"
        path.write_text(SETTINGS_TEXT.replace("<use_2D>true", f"<use_2D>{use_2d}", 1))
        options = {"settings_xml": str(path), "type_map": {"Tumor": "cancer", "*": "other"}}
    result, (volume_run, flat_run) = write_runs(workspace, RANDOM_VOLUME, make_random_cells(), **options)

    assert get_2d_flags(volume_run) == {"false"}
    np.testing.assert_allclose(
        volume_run.xyz + result.entries[0]["offset_um"], RANDOM_VOLUME.positions, atol=1e-3
    )
    np.testing.assert_allclose(volume_run.radius, RANDOM_VOLUME.radius, rtol=1e-6)
    assert volume_run.domain[:, 2].tolist() == [-100, 100]
    assert get_2d_flags(flat_run) == {"true"}
    assert np.ptp(flat_run.domain[:, 2]) == float(flat_run.xml.findtext("domain/dz"))
    assert "run in 2D, and the volumes in 3D" in result.notes[-1]


def make_2d_settings(microenvironment):
    domain = "<domain><dx>15</dx><dz>40</dz><use_2D>true</use_2D></domain>"
    return Settings(f"<s>{domain}<microenvironment_setup>{microenvironment}</microenvironment_setup></s>")


@pytest.mark.parametrize(
    ("face_values", "expected_value"),
    [
        ([38, 38, 38, 38, None, None], 38),
        ([38, 38, 38, 38], 38),
        ([38, 0, None, None, 38, 38], None),
        ([38, None, None, None], None),
    ],
)
def test_z_faces_get_a_dirichlet_condition_only_if_all_sides_have_it(face_values, expected_value):
    faces = "".join(
        f'<boundary_value ID="{name}" enabled="{value is not None}">{value or 0}</boundary_value>'
        for name, value in zip(["xmin", "xmax", "ymin", "ymax", "zmin", "zmax"], face_values, strict=False)
    )
    default = '<Dirichlet_boundary_condition enabled="true">5</Dirichlet_boundary_condition>'
    variable = f'<variable name="oxygen">{default}<Dirichlet_options>{faces}</Dirichlet_options></variable>'
    settings, notes = convert_to_3d(make_2d_settings(variable))
    for name in ("zmin", "zmax"):
        face = settings.root.find(f".//boundary_value[@ID='{name}']")
        assert (float(face.text) if face.get("enabled") == "true" else None) == expected_value
    assert settings.get_number("domain/dz") == 15
    assert ("'oxygen'" in notes[-1]) == (expected_value is not None)


@pytest.mark.parametrize("tag", ["initial_condition", "dirichlet_nodes"])
def test_a_substrate_file_for_a_2d_domain_is_refused(tag):
    options = f'<options><{tag} enabled="true"><filename>a.mat</filename></{tag}></options>'
    with pytest.raises(TissueError, match="made for a 2D domain"):
        convert_to_3d(make_2d_settings(options))
