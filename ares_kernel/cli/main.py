"""The `ares` command. Each subcommand imports what it needs when it is called, so that `--help` is quick."""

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
    help="Run and grade students' notebooks under a short allowlist, the policy in ares.yaml.",
    epilog="Exit status: 0 for fine, 1 for findings, 2 for a wrong call or set-up.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # the boxed help shows a flag as if it took a value
)
PolicyOption = Annotated[
    Path | None, Option(metavar="FILE", help="The policy. Default: ARES_POLICY, else the nearest ares.yaml.")
]
NoRoom = Annotated[bool, Option("--no-room", help="Run without Landlock and seccomp, so with no security boundary.")]
Force = Annotated[bool, Option("--force", help="Replace a file that is there already.")]


@app.callback()
def options(debug: Annotated[bool, Option("--debug", help="Show Ares's own log on stderr.")] = False) -> None:
    if debug:
        show_log()


@app.command()
def seal(
    notebooks: Annotated[list[Path], Argument(metavar="NOTEBOOK...", help="The instructor's notebooks.")],
    policy: PolicyOption = None,
) -> None:
    """Record which cells and modules are the instructor's.

    It writes ares.seal beside the policy, from cells tagged ares-trusted, nbgrader's locked and test cells, and the policy's trusted.modules. Run it again after you edit one of them.
    """  # noqa: E501
    from ares_kernel.cli.seal import seal

    seal(notebooks, policy)


@app.command()
def run(
    notebook: Annotated[Path, Argument(metavar="NOTEBOOK", help="The notebook to run.")],
    policy: PolicyOption = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write the executed notebook.")
    ] = None,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write it as an HTML page.")] = None,
    inplace: Annotated[bool, Option("--inplace", help="Write the outputs into NOTEBOOK itself.")] = False,
    no_room: NoRoom = False,
) -> None:
    """Run a notebook in the sandbox, and list what was blocked.

    Every cell runs, also after an error. Exit status 1 means a violation or an error, except in a cell tagged raises-exception.
    """  # noqa: E501
    from ares_kernel.cli.run import run

    raise typer.Exit(run(notebook, policy, output, html, inplace, not no_room))


@app.command()
def install(
    user: Annotated[bool, Option("--user", help="For the current user. This is the default.")] = False,
    sys_prefix: Annotated[bool, Option("--sys-prefix", help="Into this Python environment.")] = False,
    prefix: Annotated[Path | None, Option(metavar="DIR", help="Under DIR/share/jupyter, as in /usr/local.")] = None,
    name: Annotated[str, Option(help="The kernel's name, to keep several side by side.")] = "ares",
    policy: Annotated[Path | None, Option(metavar="FILE", help="Pin this policy for every notebook.")] = None,
) -> None:
    """Add the "Ares sandboxed" kernel to Jupyter.

    pip has done that for this environment. Use this for a Jupyter that lives elsewhere, or to pin a policy.
    """
    from ares_kernel.cli.install import install

    if user + sys_prefix + bool(prefix) > 1:
        raise SetupError("give only one of --user, --sys-prefix and --prefix")
    install(Path(sys.prefix) if sys_prefix else prefix, name, policy)


@app.command()
def init(
    folder: Annotated[Path, Argument(metavar="[FOLDER]", help="Where ares.yaml goes.")] = Path(),
    source: Annotated[Path | None, Option("--from", metavar="FILE", help="Rewrite this Ares 2 policy.")] = None,
    force: Force = False,
) -> None:
    """Write a starter policy, ares.yaml.

    A usual data science assignment runs under it. In an nbgrader course it also shows the lines for nbgrader_config.py.
    """
    from ares_kernel.cli.init import init

    init(folder, source, force)


@app.command()
def check(
    paths: Annotated[
        list[Path] | None, Argument(metavar="[PATH]...", help="Policies, notebooks, modules or folders. Default: here.")
    ] = None,
    policy: PolicyOption = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON, for CI.")] = False,
    run: Annotated[
        bool, Option("--run", help="Also run your solution, isolated and not, and compare its tests.")
    ] = False,
    reserved_version: Annotated[
        int | None, Option(metavar="N", help="Fail unless the list of reserved names is version N.")
    ] = None,
    boundary_version: Annotated[
        int | None, Option(metavar="N", help="Fail unless their contract is version N.")
    ] = None,
) -> None:
    """Find mistakes before students do. It runs no student code.

    It reports policy errors, a stale or missing seal, reserved file names, code that the static check would reject, grants that are too wide or that only the guard holds, and a course whose nbgrader config lacks Ares.
    """  # noqa: E501
    from ares_kernel.cli.check.command import check

    pins = {"reserved": reserved_version, "boundary": boundary_version}
    raise typer.Exit(check(paths or [Path()], policy, as_json, pins, run))


@app.command()
def learn(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Your own solutions, or folders of them.")],
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="One policy for all. Default: one in each folder."),
    ] = None,
    trusted_module: Annotated[
        list[str] | None, Option(metavar="NAME", help="A module of yours; may be repeated.")
    ] = None,
    timeout: Annotated[
        float, Option(metavar="SECONDS", min=0.1, max=10**6, help="What a cell may take while it is observed.")
    ] = 300,
    force: Annotated[
        bool, Option("--force", help="Replace the grants of a policy that is there. Its comments and settings stay.")
    ] = False,
) -> None:
    """Run your solutions UNCONFINED, and write the policies they need.

    Never use it on a student's notebook. Of a course's folder, only the assignments in source/ run. Cells tagged raises-exception are left out.
    """  # noqa: E501
    from ares_kernel.cli.learn.command import learn

    raise typer.Exit(learn(paths, output, trusted_module or [], timeout, force))


@app.command()
def grade(
    assignments: Annotated[
        list[str] | None, Argument(metavar="[ASSIGNMENT]...", help="Folders' names under source/. Default: all.")
    ] = None,
    jobs: Annotated[
        int | None,
        Option("--jobs", "-j", metavar="N", min=1, max=1024, help="Submissions at once. Default: all cores."),
    ] = None,
    student: Annotated[list[str] | None, Option(metavar="ID", help="This student only; may be repeated.")] = None,
    only: Annotated[
        list[str] | None,
        Option(metavar="STATUS|CAUSE", help="Grade those again that have this status or cause's id; may be repeated."),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show who would gain and lose, and change nothing.")] = False,
    policy: Annotated[Path | None, Option(metavar="FILE", help="With --dry-run: try this policy.")] = None,
    force: Annotated[bool, Option("--force", help="Also grade those that are graded already.")] = False,
    report: Annotated[
        Path | None, Option(metavar="DIR", help="The report's folder. Default: ares-report/ASSIGNMENT.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
    ] = None,
    no_solution_check: Annotated[
        bool, Option("--no-solution-check", help="Grade even if your own solution fails its tests.")
    ] = False,
    no_room: NoRoom = False,
) -> None:
    """Grade nbgrader assignments on all cores, with a class report.

    Run it in the course's folder. It fills the same gradebook and autograded/ folders as `nbgrader autograde`, for each submission that is new, or whose files, source or policy have changed. Your own solution runs first. Exit status 1 means that the report has something to look at, and 2 that the solution or the set-up fails.
    """  # noqa: E501
    from ares_kernel.cli.grade import grade
    from ares_kernel.grading.adapter import GradingOptions

    if policy and not dry_run:
        raise SetupError("--policy goes with --dry-run; to grade under that policy, put it in source/ as ares.yaml")
    order = GradingOptions(
        only=only or [],
        is_dry=dry_run,
        checks_solution=not no_solution_check,
        policy=policy.absolute() if policy else None,
    )
    raise typer.Exit(grade(assignments or [], student or [], order, jobs, force, report, scheduler, not no_room))


@app.command()
def report(
    assignment: Annotated[
        str | None, Argument(metavar="[ASSIGNMENT]", help="Its folder's name under source/. Default: all.")
    ] = None,
) -> None:
    """Write the class report again, with no grading.

    It takes the points from the gradebook, so it shows the grades that you have given by hand since.
    """
    from ares_kernel.cli.report import report

    raise typer.Exit(report(assignment))


@app.command()
def doctor() -> None:
    """Prove each layer on this machine.

    It tries harmless forbidden things, and permitted ones, on files and listeners of its own. Exit status 1 means that there is no room, or that a layer did not hold.
    """  # noqa: E501
    from ares_kernel.cli.doctor import doctor

    raise typer.Exit(doctor())


def main() -> None:
    skip_format_checkers()
    try:
        app(sorted(sys.argv[1:], key=lambda word: word != "--debug"))  # it may stand anywhere
    except SetupError as error:
        complain(str(error))
        sys.exit(2)
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        sys.exit(2)
