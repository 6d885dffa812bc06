"""Tests what reaches the page when a cell produces a lot of output."""

import itertools
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ares_kernel.kernel.output.folding import BURST, HEAD_LINES, TAIL_LINES, Fold, OutputMessage, without_overwritten
from ares_kernel.policy.model import Limits
from ares_kernel.violations import wording
from ares_kernel.violations.record import as_bundle


class Page:
    """Keeps outputs as a front end does."""

    def __init__(self, **options):
        self.fold = Fold(**options)
        self.outputs = []
        self.messages = 0
        self.clock = itertools.count(time.monotonic() + 1)

    def receive(self, kind, content):
        self.messages += 1
        if kind == "clear_output":
            self.outputs.clear()
        elif kind == "update_display_data":
            self.outputs = [content if old.get("transient") == content["transient"] else old for old in self.outputs]
        elif kind == "stream" and self.outputs and self.outputs[-1].get("name") == content["name"]:
            self.outputs[-1] = content | {"text": self.outputs[-1]["text"] + content["text"]}
        else:
            self.outputs.append(content)

    def show(self, kind, **content):
        self.fold.show(OutputMessage(kind, content, "cell", self.receive))

    def write(self, text, name="stdout"):
        self.show("stream", name=name, text=text)

    def display(self, text, **data):
        self.show("display_data", data={"text/plain": text, **data})

    def stop(self):
        self.show("display_data", data=as_bundle(wording.over_limit("output", Limits())))

    def tick(self):
        self.fold.tick(next(self.clock))
        return self.text

    def end(self):
        self.fold.flush()
        return self.text

    @property
    def text(self):
        return "".join(each.get("text") or each["data"]["text/plain"] + "\n" for each in self.outputs)


def numbers(*bounds):
    return "".join(f"{n}\n" for n in range(*bounds))


@pytest.mark.parametrize("count", [HEAD_LINES, HEAD_LINES + 1, HEAD_LINES + TAIL_LINES])
def test_what_fits_in_the_head_and_the_tail_is_whole(count):
    page = Page()
    page.write(numbers(count))
    assert page.end() == numbers(count)


@pytest.mark.parametrize("size", [7, 1000, 10**6])
def test_the_count_is_exact_however_the_text_is_cut(size):
    page = Page()
    text = numbers(6000)
    for start in range(0, len(text), size):
        page.write(text[start : start + size])
    page.end()
    head, note, tail = page.outputs
    assert (head["text"], tail["text"]) == (numbers(5000), numbers(5800, 6000))
    assert "800 lines" in note["data"]["text/plain"]


def test_a_folded_cell_still_shows_its_progress():
    page = Page()
    page.write(numbers(6000))
    assert "5999" in page.tick()
    page.write("\r10%\r20%")
    assert page.tick().endswith("20%\n") and "10%" not in page.text and len(page.outputs) == 2


FLOODS = {
    "stdout": lambda page, n: page.write(f"{n}\n"),
    "stderr": lambda page, n: page.write(f"{n}\n", "stderr"),
    "both": lambda page, n: page.write(f"{n}\n", "stderr" if n % 2 else "stdout"),
    "one line": lambda page, n: page.write(f"{n:>100}"),
    "long lines": lambda page, n: page.write(f"{n:>2000}\n"),
    "displays": lambda page, n: page.display(str(n)),
    "pictures": lambda page, n: page.display(str(n), **{"image/png": "AAAA"}),
}


@pytest.mark.parametrize("flood", FLOODS)
def test_a_stop_leaves_a_short_page_that_ends_with_its_card(flood):
    page = Page()
    for n in range(7000):
        FLOODS[flood](page, n)
    page.stop()
    text = page.end()
    assert len(text) < 5000 and text.count("\n") < 50 and len(page.outputs) < 50 and page.messages < 1.5 * BURST
    assert text.count("folded away") == 1 and "6999" in text and "Stopped" in page.outputs[-1]["data"]["text/plain"]


def test_the_count_after_a_stop_covers_the_head_too():
    page = Page()
    page.write(numbers(9000))
    page.stop()
    assert page.end().startswith(numbers(10) + "Note: 8 980 lines") and numbers(8990, 9000) in page.text


def test_the_head_stays_where_it_may_not_be_drawn_again():
    page = Page(may_redraw=False)
    page.write(numbers(9000))
    page.stop()
    assert page.end().startswith(numbers(5000))


def test_a_redraw_moves_nothing_between_a_cell_and_its_output_widget():
    page = Page()
    cell, widget = page.outputs, []

    def capture(request, area):
        page.fold.before_widget_message({"comm_id": "w", "data": {"state": {"msg_id": request}}})
        page.outputs = area

    page.write("in the cell\n")
    capture("cell", widget)
    page.write(numbers(9000))
    page.stop()
    assert page.end().startswith(numbers(10) + "Note: 8 980 lines") and "in the cell" not in page.text
    capture("", cell)
    page.write("more\n" * 9000)
    page.stop()
    assert page.end().startswith("in the cell\n" + "more\n" * 9 + "Note") and "8999" not in page.text


def test_stderr_and_a_picture_with_its_caption_outlast_the_fold():
    page = Page()
    page.write(numbers(6000))
    page.write("careful\n", "stderr")
    page.write(numbers(6000) + "caption\n")
    page.display("figure", **{"image/png": "AAAA"})
    page.write(numbers(6000))
    assert "caption\nfigure\n" in page.end() and {"name": "stderr", "text": "careful\n"} in page.outputs


def test_progress_bars_are_never_folded():
    bar = Page()
    frames = Page()
    for n in range(8000):
        bar.write(f"\r{n:>100}")
        frames.show("clear_output", wait=True)
        frames.write(f"frame\n{n}\n")
        if n % 1000 == 0:
            assert bar.tick().endswith(f" {n}") and frames.tick() == f"frame\n{n}\n"
    assert "folded" not in bar.end() and max(bar.messages, frames.messages) < 1.5 * BURST


def test_one_huge_value_is_folded_in_place():
    page = Page()
    page.show("execute_result", data={"text/plain": numbers(9000)})
    assert page.end().startswith(numbers(200) + "\n[8 600 lines") and numbers(8800, 9000) in page.text


def on_a_terminal(line):
    seen = ""
    for state in line.split("\r"):
        seen = state + seen[len(state) :]
    return seen, len(state)


@given(st.text("ab\r"))
def test_leaving_out_what_is_overwritten_changes_neither_the_look_nor_the_cursor(line):
    assert on_a_terminal(without_overwritten(line)) == on_a_terminal(line)
