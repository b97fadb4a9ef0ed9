"""Jinja templates of self-contained HTML reports. Every template extends page.html."""

from base64 import b64encode
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jinja2 import Environment


def render_template(template_name: str, /, **variables: object) -> str:
    """Render a template of this package.

    Parameters
    ----------
    template_name : str
        A file name, such as "report.html".
    **variables
        The template's variables. Text is HTML-escaped, and a missing variable is an error.

    Returns
    -------
    str
        HTML, to be saved as UTF-8.
    """
    return _create_environment().get_template(template_name).render(variables)


@cache
def _create_environment() -> Environment:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader("tissue_tools.plotting", ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters.update(format_number=_format_number, to_data_url=_to_data_url)
    return environment


def _format_number(value: float | None, format_spec: str = ".2f") -> str:
    return "–" if value is None else format(value, format_spec)


def _to_data_url(png: bytes) -> str:
    return f"data:image/png;base64,{b64encode(png).decode()}"
