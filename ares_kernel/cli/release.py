"""`ares release`."""

import contextlib
from pathlib import Path

from ares_kernel.cli.console import say, shown, warn
from ares_kernel.grading.files import loaded, regular_files
from ares_kernel.grading.options import GradingOptions
from ares_kernel.grading.records import Record
from ares_kernel.grading.run.pools import InProcessPool
from ares_kernel.grading.scores import score
from ares_kernel.grading.solution import SolutionCheck
from ares_kernel.grading.submission.reading import Submission
from ares_kernel.report.output_folder import OutputFolder
from ares_kernel.room import support
from ares_kernel.standalone.class_run import new_context
from ares_kernel.standalone.release import released_files, released_notebooks
from ares_kernel.standalone.source import Inputs, add_solution, read_suite
from ares_kernel.standalone.store import DownloadSubmissions
from ares_kernel.util.errors import SetupError


def release(folder: Path, target: Path | None) -> None:
    folder = folder.resolve()
    if not folder.is_dir():
        raise SetupError.at(folder, None, "give the folder that has the tests and your solution")
    target = (target or folder.with_name(f"{folder.name}-release")).resolve()
    output = OutputFolder(target, folder / ".ares" / "release")
    earlier = regular_files(target)[0] if target.exists() else {}
    for name in (name for name, path in earlier.items() if not output.is_own(path)):
        raise SetupError.at(
            target, None, f"{name} in it is not from Ares, or was changed; remove it, or choose another --output"
        )
    inputs = Inputs(folder, target, target)
    suite = read_suite(inputs)
    add_solution(suite, inputs)
    notebooks = released_notebooks(suite, target.name)
    # Only the instructor's own code runs, so a machine without the OS sandbox will do.
    room = bool(support.probe().abi)
    context = new_context(suite, inputs, GradingOptions(is_dry=True), room)
    files = released_files(context, notebooks)
    submissions, record = DownloadSubmissions(context), Record(student="")
    with contextlib.closing(InProcessPool()) as pool:
        warnings = SolutionCheck(context, submissions, pool).run(True)
        job = submissions.make_job("", Submission(notebooks))
        job.examiner = "none"
        for name, executed in pool.submit(job, context.assignment.files).result().notebooks.items():
            score(executed, name, record)
    if passed := [test.cell for test in record.tests if test.points]:
        warnings.append(
            f"the notebook with stubs already earns points in {', '.join(passed)}; is an answer not marked?"
        )
    for path in earlier.values():
        path.unlink()
    for name, file in files.items():
        output.save(target / name, loaded(file).data)
    for warning in [*suite.warnings, *warnings]:
        warn(warning)
    say(f"Wrote {shown(target)}, with {', '.join(sorted(files)[:20])}{' and more' if len(files) > 20 else ''}.")
    say("Give students this whole folder.")
