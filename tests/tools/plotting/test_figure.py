"""matplotlib figures: literal text, thread safety and lazy import."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import matplotlib
import pytest
from PIL import Image

from tissue_tools.plotting.figure import create_figure, render_png
from tissue_tools.plotting.text import truncate_label


def plot_title(title):
    with create_figure(120, 400) as figure:
        figure.subplots().set_title(title)
        return render_png(figure)


@pytest.mark.filterwarnings("error")
def test_invalid_mathtext_and_missing_glyphs_are_drawn():
    assert Image.open(BytesIO(plot_title(r"$\frac{$ 細胞"))).size == (400, 120)


def test_output_is_independent_of_threads_and_rc_params():
    names = ["CD8", "Tumour", "$x$", "B"]
    serial_images = [plot_title(name) for name in names]
    with matplotlib.rc_context({"text.usetex": True}), ThreadPoolExecutor(4) as pool:
        assert list(pool.map(plot_title, names)) == serial_images
        assert matplotlib.rcParams["text.usetex"]
    assert len(set(serial_images)) == len(names)


def test_server_starts_without_matplotlib():
    script = (
        "import sys, tissue_server.server, tissue_tools.plotting.figure; exit('matplotlib' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_truncated_label_keeps_both_ends():
    assert truncate_label("CD8 T cells,\nexhausted, 2", 12) == "CD8 T …ed, 2"
