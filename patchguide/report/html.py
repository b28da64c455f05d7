"""Renders self-contained HTML files from templates, with autoescaping."""

import base64
import io
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from patchguide.files import write_text_atomically
from patchguide.report.text import format_percent


def write_html(path: Path, template_name: str, **variables: Any) -> None:
    """Render `templates/<template_name>` with `variables`, and write it to `path`."""
    write_text_atomically(path, render_template(template_name, **variables))


def render_template(template_name: str, **variables: Any) -> str:
    """Return `templates/<template_name>`, rendered with `variables`."""
    return _get_environment().get_template(template_name).render(variables)


@cache
def _get_environment() -> jinja2.Environment:
    """Cached, so that a sweep compiles each template once."""
    loader = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(percent=format_percent, data_uri=_to_data_uri)
    return environment


def _to_data_uri(image: Any) -> str:
    """Encode a Pillow image as JPEG, or SVG text or a matplotlib figure as SVG."""
    buffer = io.BytesIO()
    if isinstance(image, Image.Image):
        image.save(buffer, "jpeg", quality=85, subsampling=0)
        subtype = "jpeg"
    elif isinstance(image, str):
        buffer.write(image.encode())
        subtype = "svg+xml"
    else:
        image.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
        subtype = "svg+xml"
    return f"data:image/{subtype};base64,{base64.b64encode(buffer.getvalue()).decode()}"
