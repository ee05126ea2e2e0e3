"""HTML tables for notebooks. Every cell is escaped."""

from collections.abc import Iterable, Sequence
from html import escape

from lcnn.common.formatting import escape_control_characters, format_count

MAX_DISPLAYED_ROWS = 30


def render_html_table(
    caption: str, header: Sequence[str], rows: Sequence[Sequence[object]], alignment: str
) -> str:
    """Return the first rows as a table. `alignment` has `<` or `>` for each column."""

    def render_row(cells: Iterable[object], tag: str) -> str:
        rendered_cells = (
            f'<{tag} style="text-align: {"left" if side == "<" else "right"}">'
            f"{escape(escape_control_characters(cell))}</{tag}>"
            for cell, side in zip(cells, alignment, strict=False)
        )
        return f"<tr>{''.join(rendered_cells)}</tr>"

    body = [render_row(row, "td") for row in rows[:MAX_DISPLAYED_ROWS]]
    if (omitted_count := len(rows) - MAX_DISPLAYED_ROWS) > 0:
        body.append(render_row([f"{format_count(omitted_count, 'more row')}"], "td"))
    paragraph = f"<p>{escape(escape_control_characters(caption))}</p>"
    if not rows:
        return paragraph
    return (
        f"{paragraph}<table><thead>{render_row(header, 'th')}</thead>"
        f"<tbody>{''.join(body)}</tbody></table>"
    )
