"""The `ares` command. Each subcommand imports its modules when it is called, so that `--help` is fast."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ares_kernel.cli.console import complain
from ares_kernel.debug_log import show_log
from ares_kernel.util.errors import SetupError
from ares_kernel.util.slow_imports import skip_format_checkers

app = typer.Typer(
    help="Run and grade students' notebooks in a sandbox. The policy in ares.yaml lists what they may do.",
    epilog="Exit status: 0 on success, 1 if problems were found, 2 for a usage or setup error.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # the boxed help shows a flag as if it took a value
)
PolicyOption = Annotated[
    Path | None, Option(metavar="FILE", help="The policy file. Default: ARES_POLICY, or else the nearest ares.yaml.")
]
NoRoom = Annotated[
    bool,
    Option("--no-room", help="Run without the OS sandbox (Landlock and seccomp). There is then no security boundary."),
]
Target = Annotated[
    str | None,
    Argument(metavar="[TARGET]", help="An assignment of a course, or an output folder. Default: ares-output."),
]
Force = Annotated[bool, Option("--force", help="Replace an existing file.")]


def _show_version(is_asked_for: bool) -> None:
    if is_asked_for:
        from importlib.metadata import version

        print(f"ares {version('ares-kernel')}")
        raise typer.Exit


@app.callback()
def global_options(
    debug: Annotated[bool, Option("--debug", help="Print the debug log to stderr.")] = False,
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Print the version, and exit.")
    ] = False,
) -> None:
    if debug:
        show_log()


@app.command()
def seal(
    notebooks: Annotated[list[Path], Argument(metavar="NOTEBOOK...", help="The instructor's notebooks.")],
    policy: PolicyOption = None,
) -> None:
    """Record which cells and modules belong to the instructor.

    This writes ares.seal next to the policy. It covers cells tagged ares-trusted, nbgrader's locked and test cells, and the policy's trusted.modules. Run it again after you edit any of them.
    """  # noqa: E501
    from ares_kernel.cli.init import seal

    seal(notebooks, policy)


@app.command()
def run(
    notebook: Annotated[Path, Argument(metavar="NOTEBOOK", help="The notebook to run.")],
    policy: PolicyOption = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write the executed notebook to FILE.")
    ] = None,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write the executed notebook to FILE as HTML.")] = None,
    inplace: Annotated[bool, Option("--inplace", help="Write the outputs into NOTEBOOK itself.")] = False,
    no_room: NoRoom = False,
) -> None:
    """Run a notebook in the sandbox, and list what was blocked.

    Every cell runs, even after an error. The exit status is 1 if there is a violation or an error in a cell that is not tagged raises-exception.
    """  # noqa: E501
    from ares_kernel.cli.run import run

    raise typer.Exit(run(notebook, policy, output, html, inplace, not no_room))


@app.command()
def install(
    user: Annotated[bool, Option("--user", help="Install for the current user. This is the default.")] = False,
    sys_prefix: Annotated[bool, Option("--sys-prefix", help="Install into this Python environment.")] = False,
    prefix: Annotated[
        Path | None, Option(metavar="DIR", help="Install under DIR/share/jupyter. Example: /usr/local.")
    ] = None,
    name: Annotated[str, Option(help="The kernel's name. Use different names to install several kernels.")] = "ares",
    policy: Annotated[
        Path | None, Option(metavar="FILE", help="Pin this policy: the kernel uses it for every notebook.")
    ] = None,
) -> None:
    """Add the "Ares sandboxed" kernel to Jupyter.

    pip has already installed the kernel in this environment. Use this command if Jupyter runs in another environment, or to pin a policy.
    """  # noqa: E501
    from ares_kernel.cli.init import install

    if user + sys_prefix + bool(prefix) > 1:
        raise SetupError("give only one of --user, --sys-prefix and --prefix")
    install(Path(sys.prefix) if sys_prefix else prefix, name, policy)


@app.command()
def init(
    folder: Annotated[Path, Argument(metavar="[FOLDER]", help="The folder to write ares.yaml to.")] = Path(),
    source: Annotated[Path | None, Option("--from", metavar="FILE", help="Convert this Ares 2 policy.")] = None,
    force: Force = False,
) -> None:
    """Write a starter policy, ares.yaml.

    A typical data science assignment runs under this policy. For an Otter-Grader assignment, it also allows Otter. In an nbgrader course, the command also adds the lines that switch Ares on to nbgrader_config.py.
    """  # noqa: E501
    from ares_kernel.cli.init import init

    init(folder, source, force)


@app.command()
def check(
    paths: Annotated[
        list[Path] | None,
        Argument(metavar="[PATH]...", help="Policies, notebooks, modules or folders. Default: the current folder."),
    ] = None,
    policy: PolicyOption = None,
    as_json: Annotated[bool, Option("--json", help="Print the results as JSON, for example for CI.")] = False,
    run: Annotated[
        bool, Option("--run", help="Also run your solution, as `ares grade` does before it grades anybody.")
    ] = False,
    reserved_version: Annotated[
        int | None, Option(metavar="N", help="Fail unless the list of reserved names is version N.")
    ] = None,
    boundary_version: Annotated[
        int | None, Option(metavar="N", help="Fail unless the contract for reserved names is version N.")
    ] = None,
) -> None:
    """Find mistakes before students do. No student code is run.

    This reports policy errors, a stale or missing seal, reserved file names, code that the static check would reject, grants that are too wide or that only the guard enforces, and a course whose nbgrader config does not enable Ares.
    """  # noqa: E501
    from ares_kernel.cli.check.command import check

    pins = {"reserved": reserved_version, "boundary": boundary_version}
    raise typer.Exit(check(paths or [Path()], policy, as_json, pins, run))


@app.command()
def learn(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Your own solutions, or folders that contain them.")],
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", metavar="FILE", help="Write a single policy to FILE. Default: one policy in each folder."
        ),
    ] = None,
    trusted_module: Annotated[
        list[str] | None, Option(metavar="NAME", help="Treat this module as trusted instructor code. Can be repeated.")
    ] = None,
    timeout: Annotated[
        float, Option(metavar="SECONDS", min=0.1, max=10**6, help="The time limit for each cell during this run.")
    ] = 300,
    force: Annotated[
        bool, Option("--force", help="Replace the grants of an existing policy. Its comments and settings are kept.")
    ] = False,
) -> None:
    """Run your solutions UNCONFINED, and write the policies they need.

    Your code runs without a sandbox, so never use this on a student's notebook. In a course folder, only the assignments in source/ are run. Cells tagged raises-exception are skipped.
    """  # noqa: E501
    from ares_kernel.cli.learn.command import learn

    raise typer.Exit(learn(paths, output, trusted_module or [], timeout, force))


@app.command()
def release(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="The folder with your tests and your solution.")],
    output: Annotated[Path | None, Option(metavar="DIR", help="The folder to write. Default: FOLDER-release.")] = None,
) -> None:
    """Write what students get, without solutions and hidden tests.

    Each part of your solution between ### BEGIN SOLUTION and ### END SOLUTION becomes a stub. Your solution must pass the tests. An nbgrader course uses `nbgrader generate_assignment` instead.
    """  # noqa: E501
    from ares_kernel.cli.release import release

    release(folder, output)


@app.command()
def grade(
    assignments: Annotated[
        list[str] | None, Argument(metavar="[ASSIGNMENT]...", help="Folder names under source/. Default: all.")
    ] = None,
    tests: Annotated[
        Path | None,
        Option(metavar="PATH", help="Grade without a course: a pytest file, a notebook, or Otter's autograder zip."),
    ] = None,
    submissions: Annotated[
        Path | None, Option(metavar="PATH", help="With --tests: a notebook, a folder, or a zip from your LMS.")
    ] = None,
    solution: Annotated[
        Path | None, Option(metavar="FILE", help="With --tests: your solution. Default: the one beside the tests.")
    ] = None,
    roster: Annotated[
        Path | None, Option(metavar="FILE", help="With --tests: the LMS's grade sheet, to fill in as upload.csv.")
    ] = None,
    column: Annotated[str | None, Option(metavar="NAME", help="The roster's column that gets the grades.")] = None,
    scale: Annotated[
        bool | None,
        Option("--scale/--no-scale", help="Whether to scale the points, if the roster has another maximum."),
    ] = None,
    single: Annotated[
        bool, Option("--single", help="With --tests: all of --submissions is one student's work.")
    ] = False,
    output: Annotated[
        Path | None,
        Option(metavar="DIR", help="The folder for grades.csv and the feedback. Default with --tests: ares-output."),
    ] = None,
    jobs: Annotated[
        int | None,
        Option(
            "--jobs",
            "-j",
            metavar="N",
            min=1,
            max=1024,
            help="How many submissions to grade in parallel. Default: one per core, within CPU and memory limits.",
        ),
    ] = None,
    student: Annotated[list[str] | None, Option(metavar="ID", help="Grade only this student. Can be repeated.")] = None,
    only: Annotated[
        list[str] | None,
        Option(metavar="STATUS|CAUSE", help="Regrade the submissions with this status or cause ID. Can be repeated."),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show who would gain or lose points, without changing anything.")
    ] = False,
    policy: Annotated[
        Path | None, Option(metavar="FILE", help="Use this policy. In a course, this requires --dry-run.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Also regrade submissions that are already graded.")] = False,
    report: Annotated[
        Path | None, Option(metavar="DIR", help="The folder for the report. Default: ares-report/ASSIGNMENT.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
    ] = None,
    no_solution_check: Annotated[
        bool, Option("--no-solution-check", help="Grade even if your own solution fails its tests.")
    ] = False,
    no_room: NoRoom = False,
) -> None:
    """Grade a class on all cores, with a class report.

    In an nbgrader course's folder, this writes to the same gradebook and autograded/ folders as `nbgrader autograde`. Without a course, give --tests and --submissions. It grades each submission that is new, or whose files, source or policy have changed. Your own solution runs first. The exit status is 1 if a submission in this run was blocked or stopped, or if any submission needs review, and 2 if your solution or the setup fails.
    """  # noqa: E501
    from ares_kernel.cli.grade import grade, grade_download
    from ares_kernel.grading.options import GradingOptions

    options = GradingOptions(
        only=only or [],
        force=force,
        is_dry=dry_run,
        checks_solution=not no_solution_check,
        policy=policy.absolute() if policy else None,
        output=output.absolute() if output else None,
    )
    if column and not roster:
        raise SetupError("--column requires --roster")
    if tests or submissions or solution or roster or single or scale is not None:
        if not (tests and submissions):
            raise SetupError("to grade without an nbgrader course, give both --tests and --submissions")
        if assignments or report:
            raise SetupError("--tests takes neither an ASSIGNMENT nor --report; the report is written to --output")
        paths = {"tests": tests, "submissions": submissions, "solution": solution, "roster": roster, "output": output}
        raise typer.Exit(
            grade_download(paths, column, scale, single, student or [], options, jobs, scheduler, not no_room)
        )
    if policy and not dry_run:
        raise SetupError("--policy requires --dry-run; to grade under that policy, put it in source/ as ares.yaml")
    raise typer.Exit(grade(assignments or [], student or [], options, jobs, report, scheduler, not no_room))


@app.command()
def review(
    target: Target = None,
    export: Annotated[Path | None, Option(metavar="FILE", help="Write the marks to a CSV file, and exit.")] = None,
    source: Annotated[
        Path | None, Option("--import", metavar="FILE", help="Read marks from a CSV file, and exit.")
    ] = None,
) -> None:
    """Grade by hand in the browser, one question at a time.

    Give points and comments for essays and plots, settle flags, and choose the right file of unreadable work. The report, the grades and the feedback follow each mark.
    """  # noqa: E501
    from ares_kernel.cli.review import review

    review(target, export, source)


@app.command()
def report(target: Target = None) -> None:
    """Write the class report and the other results again, without grading.

    In an nbgrader course, use this after you have entered grades in the Formgrader.
    """
    from ares_kernel.cli.review import report

    report(target)


@app.command()
def doctor() -> None:
    """Test each layer of the sandbox on this machine.

    This tries harmless forbidden and permitted operations on its own temporary files and sockets. The exit status is 1 if the OS sandbox is not available, or if a layer fails its test.
    """  # noqa: E501
    from ares_kernel.cli.doctor import doctor

    raise typer.Exit(doctor())


def main() -> None:
    skip_format_checkers()
    try:
        app(sorted(sys.argv[1:], key=lambda word: word != "--debug"))  # --debug is accepted in any position
    except SetupError as error:
        complain(str(error))
        sys.exit(2)
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        sys.exit(2)
