"""The page that sums up a run of several builds."""

from urllib.parse import quote

from npu_gate.report.html.markup import Content, page, section, sentence, table, tag
from npu_gate.report.matrix import Matrix, Row


def render_matrix_html(matrix: Matrix, *, links: bool = True) -> str:
    """With `links`, each row leads to the report in its folder."""

    def cells(row: Row, texts: list[str]) -> list[Content]:
        label, verdict, *figures = texts
        return [
            tag("a", label, href=f"./{quote(row.folder)}/report.html")
            if links and row.sha256 and not row.is_product
            else label,
            tag("b.good" if row.passed else "b.bad", verdict),
            *(
                tag("b.over", text) if name in row.exceeded else text
                for name, text in zip(matrix.shown, figures, strict=True)
            ),
        ]

    head, *rows = matrix.table()
    word, _, count = matrix.headline.partition(": ")
    reasons = [tag("li", tag("b", row.label), ": ", sentence(reason)) for row in matrix.rows for reason in row.reasons]
    return page(
        matrix.headline,
        tag("header", tag("strong.passed" if matrix.passed else "strong.failed", word), tag("h1", count)),
        section(
            "Builds",
            table(head, map(cells, matrix.rows, rows), "<<".ljust(len(head), ">")),
            tag("p", "Cycles and latency are estimates. An exclamation mark shows a figure that is past its limit."),
        ),
        section("Why they failed", tag("ul", reasons)) if reasons else None,
    )
