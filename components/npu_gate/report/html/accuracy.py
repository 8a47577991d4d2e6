"""The page's details of accuracy: other metrics, the parts that lost most, and example detections."""

from collections.abc import Sequence

from npu_gate.report.html.markup import Content, Markup, facts, table, tag
from npu_gate.report.model import Report
from npu_gate.report.model.accuracy import Accuracy, Detection, Example, Figure, Preprocessing

_SHOWN_PARTS = 16
_PICTURE_WIDTH = 240
_BOX_COLOUR = "#ffd400"


def accuracy_details(report: Report) -> Content:
    accuracy, fidelity, preprocessing = report.accuracy, report.fidelity, report.preprocessing
    pairs = [(_capitalised(figure.title), _beside_original(figure)) for figure in accuracy.others] if accuracy else []
    pairs += [("Fidelity", fidelity.sentence())] if fidelity else []
    pairs += [("Preprocessing", _steps(preprocessing))] if preprocessing else []
    return [
        facts(pairs) if pairs else None,
        _parts(accuracy) if accuracy and accuracy.parts else None,
        _examples(accuracy.examples) if accuracy and accuracy.examples else None,
    ]


def _heading(title: str) -> Markup:
    return tag("h3", title, style="margin-top:1.2em")


def _capitalised(title: str) -> str:
    return title if title.startswith("mAP") else title[0].upper() + title[1:]


def _beside_original(figure: Figure) -> str:
    original = "" if figure.original is None else f"; the model as given has {figure.format(figure.original)}"
    return figure.format(figure.value) + original


def _steps(preprocessing: Preprocessing) -> str:
    mean, std = (", ".join(f"{value:g}" for value in values) for values in (preprocessing.mean, preprocessing.std))
    steps = [preprocessing.resize, preprocessing.scale != 1 and f"multiply by {preprocessing.scale:.6g}"]
    steps += [mean != "0" and f"subtract {mean}", std != "1" and f"divide by {std}"]
    return "; ".join(step for step in steps if isinstance(step, str)).capitalize()


def _parts(accuracy: Accuracy) -> Content:
    is_class, parts = accuracy.part_noun == "class", accuracy.parts[:_SHOWN_PARTS]
    titles = list(dict.fromkeys(figure.title for part in parts for figure in part.figures))
    rows = []
    for part in parts:
        cells = {figure.title: _change(figure) for figure in part.figures}
        rows.append([part.name, f"{part.cases:,}", *(cells.get(title, "") for title in titles)])
    head = [accuracy.part_noun.capitalize(), "Cases", *(_capitalised(title.removeprefix("mean ")) for title in titles)]
    title = "The classes that lost most" if is_class else "Each output, from the one that lost most"
    return [_heading(title), table(head, rows, "<" + ">" * (len(head) - 1))]


def _change(figure: Figure) -> str:
    return ("" if figure.original is None else f"{figure.format(figure.original)} → ") + figure.format(figure.value)


def _examples(examples: Sequence[Example]) -> Content:
    rows = [[_picture(example, example.before), _picture(example, example.after)] for example in examples]
    return [_heading("Confident detections"), table(["As given", "As shipped"], rows, "<<")]


def _picture(example: Example, detections: Sequence[Detection]) -> Markup:
    width, height = _PICTURE_WIDTH, _PICTURE_WIDTH * example.height / example.width
    drawn = [tag("image", href=f"data:image/jpeg;base64,{example.jpeg_base64}", width=width, height=height)]
    for detection in detections:
        left, top, right, bottom = (
            min(max(share, 0), 1) * size for share, size in zip(detection.corners, (width, height) * 2, strict=True)
        )
        frame = {"x": left, "y": top, "width": max(right - left, 1), "height": max(bottom - top, 1)}
        lettering = f"font:10px sans-serif;fill:{_BOX_COLOUR};stroke:#000;stroke-width:2px;paint-order:stroke"
        drawn += [
            tag("rect", style=f"fill:none;stroke:{_BOX_COLOUR};stroke-width:1.5px", **frame),
            tag("text", f"{detection.name} {detection.score:.2f}", x=left + 2, y=top + 10, style=lettering),
        ]
    label = ", ".join(detection.name for detection in detections) or "No detections"
    size = f"width:{width}px;height:{height:.0f}px"
    return tag("svg", drawn, viewBox=f"0 0 {width} {height:.0f}", style=size, role="img", aria_label=label)
