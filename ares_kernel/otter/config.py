"""Reads otter_config.json. Each of its keys is honoured, refused or ignored with a warning."""

import json

from otter.run import AutograderConfig

from ares_kernel.util.errors import SetupError

HONOURED = (
    *("assignment_name", "force_public_test_summary", "points_possible", "score_threshold", "seed", "seed_variable"),
    *("show_all_public", "show_hidden", "show_stdout", "zips"),
)
REFUSED = {
    "grade_from_log": "Ares does not grade from a log, because it would have to unpickle a student's file",
    "lang": "Ares runs Python only",
    "plugins": "Ares does not run Otter's plug-ins, which may change the points",
}
_OF_OTTER_4 = {"channel_priority_strict"}  # a setting for conda that later versions do not know
_NO_PDF = "Ares makes no PDF and uploads nothing"
IGNORED = {
    **dict.fromkeys(("pdf", "token", "course_id", "assignment_id", "filtering", "pagebreaks", "pdf_via_html"), _NO_PDF),
    **dict.fromkeys(("warn_missing_pdf", "submit_blank_pdf_on_export_failure", "use_submission_pdf"), _NO_PDF),
    **dict.fromkeys(("logo", "print_summary", "print_score", "log_level"), "Ares prints its own summary"),
    **dict.fromkeys(("autograder_dir", "miniconda_path"), "Ares grades in the environment that it is installed in"),
    "debug": "Ares always goes on after an error in a cell",
    "serialized_variables": "Ares does not grade from a log",
}


def read_config(data: bytes, place: str) -> tuple[AutograderConfig, list[str]]:
    """Also returns the warnings. They never quote a value, because `token` is a secret."""
    try:
        given = json.loads(data)
        if unknown := given.keys() - {*HONOURED, *REFUSED, *IGNORED, *_OF_OTTER_4}:
            raise SetupError(f"{place}: Ares does not know the key {min(unknown)}, which could change the points")
        config = AutograderConfig({key: given[key] for key in given.keys() - _OF_OTTER_4})
    except (ValueError, TypeError, AttributeError) as error:
        raise SetupError(f"{place}: it is not a valid configuration of Otter ({error})") from None
    default = AutograderConfig()
    ignored: dict[str, list[str]] = {}
    for key in (key for key in given if key not in _OF_OTTER_4 and getattr(config, key) != getattr(default, key)):
        if key in REFUSED:
            raise SetupError(f"{place}: the setting {key} is not supported: {REFUSED[key]}")
        if key in IGNORED:
            ignored.setdefault(IGNORED[key], []).append(key)
    for key in ("points_possible", "score_threshold", "seed"):
        if type(getattr(config, key)) not in (int, type(None), int if key == "seed" else float):
            raise SetupError(f"{place}: {key} must be a{'n integer' if key == 'seed' else ' number'}")
    if config.seed_variable is not None and not str(config.seed_variable).isidentifier():
        raise SetupError(f"{place}: seed_variable must be the name of a variable")
    return config, [f"{place}: {why}, so it ignores {', '.join(keys)}" for why, keys in ignored.items()]
