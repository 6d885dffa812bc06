"""Notebooks and zip files, as instructors write them and students hand them in."""

import copy
import io
import json
import zipfile

import nbformat
from courses import RIGHT, graded
from helpers import cell

from ares_kernel.grading.submission.rebuild import rebuild

STUB = "def mean(xs):\n    # YOUR CODE HERE\n    raise NotImplementedError()"
SETUP = "from math import isclose"
TEST = "assert mean([1, 3]) == 2"


def notebook_of(*cells):
    return nbformat.from_dict({"nbformat": 4, "nbformat_minor": 5, "metadata": {}, "cells": list(cells)})


def assignment(setup, stub, test):
    return notebook_of(graded(setup, "setup"), graded(stub, "answer", solution=True), graded(test, "test", 1))


P = assignment(SETUP, STUB, TEST)
Q = assignment(SETUP, STUB.replace("mean", "median"), "assert median([1]) == 1")  # with the same names


def work_in(template=P, answer=RIGHT, metadata=True):
    notebook = copy.deepcopy(template)
    notebook.cells[1].source = answer
    return json.dumps(notebook if metadata else notebook_of(*(cell(each.source) for each in notebook.cells)))


def zipped(members, method=zipfile.ZIP_DEFLATED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", method) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return data.getvalue()


def put(folder, contents):
    for name, data in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)


def answer(text):
    return graded(text, "answer", solution=True)


def rebuilt(*cells, template=P):
    return [each.source for each in rebuild(template, notebook_of(*cells)).cells]
