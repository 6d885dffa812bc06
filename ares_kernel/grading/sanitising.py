"""Makes what a student wrote inert, so that no viewer runs it, submits a form for it, or loads a remote resource.

nbgrader's pages put outputs, Markdown and raw cells into the page as they are, with the instructor's Jupyter session.
So the notebooks themselves are cleaned, which covers every page that is made from them.
"""

import base64
import functools
import html
import re
from collections.abc import Mapping

import nh3
from nbformat import NotebookNode, from_dict

from ares_kernel.language import _
from ares_kernel.room.suppression import suppress_and_log
from ares_kernel.violations.record import MIME

_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_SVG = "image/svg+xml"  # as the source of an <img>, it can neither run nor load anything
_TEXTS = ("text/plain", "text/latex")
_BASE64 = re.compile(r"[A-Za-z0-9+/=\s]*")
# nbgrader serves a student's files on Jupyter's own origin, so a link may not be relative.
_URLS = {
    "href": re.compile(r"(https?://|mailto:|#).*", re.IGNORECASE | re.DOTALL),
    "src": re.compile(
        r"data:image/[\w+]+;base64,[\w+/=%\s]*|(\w[\w %-]*/)*\w[\w .%-]*\.(png|jpe?g|gif|webp|svg)", re.I
    ),
}
_CLASS = re.compile(r"ares-card|(tex2|math)jax_ignore|dataframe|highlight|hl-\w+|[a-z][a-z\d]?")  # Pygments's are short
_LOADING_CSS = re.compile(r"\\|(?<!rgb)(?<!rgba)(?<!hsl)(?<!var)(?<!linear-gradient)\(", re.IGNORECASE)
_STYLES = {
    *("color", "background", "background-color", "opacity", "width", "max-width", "height", "margin", "padding"),
    *("border", "border-left", "border-radius", "border-collapse", "text-align", "vertical-align", "text-decoration"),
    *("font-family", "font-size", "font-style", "font-weight", "line-height", "white-space", "overflow-wrap"),
}
_MATHML = [
    "math",
    "mi",
    "mo",
    "mn",
    "mrow",
    "mfrac",
    "msqrt",
    "mroot",
    "msub",
    "msup",
    "msubsup",
    "munder",
    "mover",
    "munderover",
    "mtable",
    "mtr",
    "mtd",
    "mtext",
    "mstyle",
]
_ACTIVE = re.compile(r"<(script|iframe|object|embed|video|audio|canvas)\b", re.IGNORECASE)
_MAY_BE_MARKUP = re.compile(r"<|\]\(|\]:")


def _attribute(tag: str, name: str, value: str) -> str | None:
    if name in _URLS:
        return value if _URLS[name].fullmatch(value) and "%2" not in value.replace("%20", "").split(",")[0] else None
    if name == "class":
        return " ".join(filter(_CLASS.fullmatch, value.split())) or None
    return None if name == "style" and _LOADING_CSS.search(value) else value


_CLEANER = nh3.Cleaner(
    tags=(nh3.ALLOWED_TAGS - {"area", "map"}) | {"font", "tfoot", *_MATHML},
    attributes={
        "*": {"class", "style", "role", "title", "align"},
        "a": {"href"},
        "math": {"display"},
        "mo": {"stretchy"},
        "img": {"src", "alt", "width", "height"},
        "font": {"color", "size"},
        "ol": {"start"},
        "table": {"border"},
        **{cell: {"colspan", "rowspan", "valign"} for cell in ("td", "th")},
    },
    attribute_filter=_attribute,
    filter_style_properties=_STYLES,
    url_schemes={"http", "https", "mailto", "data"},
    link_rel=None,
)


def _as_picture(svg: str) -> str:
    if "xmlns=" not in svg:
        svg = svg.replace("<svg", '<svg xmlns="http://www.w3.org/2000/svg"', 1)
    return f'<img src="data:{_SVG};base64,{base64.b64encode(svg.encode(errors="replace")).decode()}">'


def _keeping_looks(text: str) -> str:
    """Rewrites two things that the cleaner would drop: inline SVG, and the style sheet of a table from pandas."""
    *pieces, rest = text.split("</svg>")
    for before, opening, inside in (piece.partition("<svg") for piece in reversed(pieces)):
        rest = before + (_as_picture(f"{opening}{inside}</svg>") if opening else "") + rest
    rules = (rule.partition("{") for rule in rest.partition("</style>")[0].split("}"))
    styles = {name: style for names, _brace, style in rules for name in re.findall(r"#(T_\w+_col\d+)", names)}
    return re.sub(r'id="(T_\w+)"', lambda match: f'style="{html.escape(styles.get(match[1], ""))}"', rest)


def inert_html(text: str) -> str:
    cleaned: str = _CLEANER.clean(_keeping_looks(text))
    return f"{cleaned}<p><em>{html.escape(_removal_note())}</em></p>" if _ACTIVE.search(text) else cleaned


def _removal_note() -> str:
    return _("Interactive content was removed here. To see it, run the notebook.")


@functools.lru_cache(256)  # a class shares most of its text
def _rendered(markdown: str, attachments: tuple[tuple[str, str, str], ...]) -> str:
    from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath  # slow to import

    bundles = {name: {kind: data} for name, kind, data in attachments}
    renderer = IPythonRenderer(escape=False, exclude_anchor_links=True, attachments=bundles)
    return str(MarkdownWithMath(renderer=renderer).render(markdown))


def markdown_as_html(markdown: str, attachments: Mapping[str, Mapping[str, str]]) -> str:
    """The result is not sanitised yet."""
    # An error such as a missing attachment would break the whole page.
    with suppress_and_log(Exception, "A Markdown cell cannot be rendered"):
        return _rendered(markdown, tuple((name, *item) for name in attachments for item in attachments[name].items()))
    return f"<pre>{html.escape(markdown)}</pre><!-- not rendered -->"


def inert_markdown(markdown: str, attachments: Mapping[str, Mapping[str, str]]) -> str:
    """Returns the text itself if it renders to clean HTML, and otherwise the cleaned HTML, which is Markdown too."""
    if not _MAY_BE_MARKUP.search(markdown):
        return markdown
    rendered = markdown_as_html(markdown, attachments)
    if inert_html(rendered) == rendered.replace(" />", ">").replace("&quot;", '"'):
        return markdown
    # On a single line, it stays one block of HTML, in which no text is read as Markdown again.
    return f"<div>{inert_html(rendered)}</div>".replace("\n", "&#10;").replace("\r", "")


def _is_picture(kind: str, data: object, kinds: tuple[str, ...] = _PICTURES) -> bool:
    return kind in kinds and isinstance(data, str) and bool(_BASE64.fullmatch(data))


def clean_text_cell(cell: NotebookNode, attachments: object) -> None:
    """Cleans a Markdown or raw cell of the student's, and gives it the pictures among `attachments`."""
    bundles = attachments.items() if isinstance(attachments, dict) else ()
    pictures = {
        name: {kind: data}
        for name, bundle in bundles
        for kind, data in (bundle.items() if isinstance(bundle, dict) else ())
        if _is_picture(kind, data, (*_PICTURES, _SVG))
    }
    if pictures:
        cell.attachments = from_dict(pictures)
    if cell.cell_type == "markdown":
        cell.source = inert_markdown(cell.source, cell.get("attachments", {}))
    else:
        cell.source = cell.source.replace("<", "&lt;")


def clean_outputs(notebook: NotebookNode) -> None:
    notebook.metadata.pop("widgets", None)
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            if "data" in output:
                output.data = from_dict(inert_bundle(output.data))
                pictures = [(kind, output.metadata.get(kind)) for kind in _PICTURES]
                output.metadata = from_dict({kind: _size(each) for kind, each in pictures if isinstance(each, dict)})


def _size(metadata: Mapping[str, object]) -> dict[str, object]:
    return {key: metadata[key] for key in ("width", "height") if type(metadata.get(key)) is int}


def inert_bundle(data: Mapping[str, object]) -> dict[str, object]:
    texts = {kind: "".join(map(str, value)) if isinstance(value, list) else value for kind, value in data.items()}
    kept: dict[str, object] = {kind: data[kind] for kind in (MIME, "application/json") if kind in data}
    for kind, text in texts.items():
        if not isinstance(text, str):
            continue
        if kind in _TEXTS or _is_picture(kind, text):
            kept[kind] = text
        elif kind == "text/html":
            kept[kind] = inert_html(text)
        elif kind == "text/markdown":
            kept[kind] = inert_markdown(text, {})
        elif kind == _SVG and "text/html" not in data:
            kept["text/html"] = _as_picture(text)
    has_picture = not kept.keys().isdisjoint(_PICTURES)
    if has_picture and _ACTIVE.search(str(texts.get("text/html"))):
        kept.pop("text/html", None)  # the picture shows more than what is left of it
    elif data.keys() - kept.keys() - {_SVG} and not has_picture and "text/html" not in kept:
        kept["text/plain"] = f"{kept.get('text/plain', '')}\n{_removal_note()}".lstrip()
    return kept
