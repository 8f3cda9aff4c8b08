"""The result of an analysis: tables and figures, saved as CSV, PNG and one self-contained HTML page."""

import base64
import io
import warnings
from dataclasses import dataclass, field
from html import escape
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from joint.files import StrPath
from joint.outputs import write_files

_MAX_EXPANDED_ROWS, _MAX_ROWS = 50, 500  # of a table in the HTML page
_HTML_HEAD = """<!DOCTYPE html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body {font: 15px/1.5 system-ui, sans-serif; max-width: 75rem; margin: 2rem auto; padding: 0 1rem}
img {max-width: 100%} details {overflow-x: auto; margin: 1rem 0} summary {cursor: pointer}
table {border-collapse: collapse; font-variant-numeric: tabular-nums}
th, td {padding: .15rem .6rem; text-align: right; border-bottom: 1px solid #ddd; white-space: nowrap}
</style>"""


@dataclass
class Report:
    """`captions` lists the sections in order. A section shows the figure and the table of its name."""

    name: str
    notes: list[str] = field(default_factory=list)
    captions: dict[str, str] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict, repr=False)
    figures: dict[str, Figure] = field(default_factory=dict, repr=False)

    def add_section(
        self, name: str, caption: str, table: pd.DataFrame | None = None, figure: Figure | None = None
    ) -> None:
        """Append the section `name` with its `caption`, and an optional `table` and `figure`."""
        self.captions[name] = caption
        if table is not None:
            self.tables[name] = table
        if figure is not None:
            self.figures[name] = figure

    def save(self, out: StrPath, overwrite: bool = True) -> Path:
        """Write NAME-SECTION.csv, NAME-SECTION.png and NAME.html into the directory `out`, and return the HTML path.

        Without `overwrite`, nothing is written if one of them exists with other content.
        """
        contents: dict[Path, bytes] = {}
        title = escape(self.name.capitalize())
        lines = [_HTML_HEAD, f"<title>{title}</title><h1>{title}</h1>"]
        lines += [f"<p>{escape(note)}</p>" for note in self.notes]
        for name, caption in self.captions.items():
            stem = Path(out) / f"{self.name}-{name}"
            lines.append(f"<h2>{escape(name.capitalize())}</h2><p>{escape(caption)}</p>")
            if name in self.figures:
                image = contents[Path(f"{stem}.png")] = _render_png(self.figures[name])
                source = f"data:image/png;base64,{base64.b64encode(image).decode()}"
                lines.append(f'<img alt="{escape(name)}" src="{source}">')
            if name in self.tables:
                contents[Path(f"{stem}.csv")] = self.tables[name].to_csv(index=False, float_format="%.6g").encode()
                lines.append(_render_table(self.tables[name], f"{stem.name}.csv"))
        path = Path(out) / f"{self.name}.html"
        write_files(contents | {path: "".join(f"{line}\n" for line in lines).encode()}, overwrite)
        return path


def list_report_files(directory: Path, name: str) -> list[Path]:
    """Return the files in `directory` that `Report.save` may replace for the report `name`."""
    patterns = (f"{name}.html", f"{name}-*.csv", f"{name}-*.png")
    return [path for pattern in patterns for path in sorted(directory.glob(pattern))]


def escape_label(text: str, max_length: int = 100) -> str:
    """Return `text` on one line, truncated to `max_length` characters, with matplotlib's mathtext escaped."""
    text = "".join(character if character.isprintable() else " " for character in text)
    return (text[:max_length] + "…" * (len(text) > max_length)).replace("$", r"\$")


def _render_png(figure: Figure) -> bytes:
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables hold such names in full
        figure.savefig(image, format="png", dpi=100)
    return image.getvalue()


def _render_table(table: pd.DataFrame, filename: str) -> str:
    rows = table.head(_MAX_ROWS).to_html(index=False, border=0, na_rep="", float_format="{:.3f}".format)
    summary = f"{escape(filename)}: {min(len(table), _MAX_ROWS)} of {len(table)} rows"
    return f"<details{' open' * (len(table) <= _MAX_EXPANDED_ROWS)}><summary>{summary}</summary>{rows}</details>"
