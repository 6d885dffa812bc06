"""Ares's debug log. It is off by default, and never propagates to the root logger, which a cell may have set up."""

import logging
import os
import sys

VARIABLE = "ARES_DEBUG"


def set_up_log() -> None:
    logger = logging.getLogger("ares_kernel")
    logger.propagate = False
    if os.environ.get(VARIABLE):
        handler = logging.StreamHandler(sys.__stderr__)
        handler.setFormatter(logging.Formatter("%(asctime)s [%(process)d] %(name)s: %(message)s"))
        logger.handlers = [handler]
        logger.setLevel(logging.DEBUG)
    else:
        logger.handlers = [logging.NullHandler()]
        logger.setLevel(logging.WARNING)


def show_log() -> None:
    """Turns the log on in this process, and in the workers that it starts from now on."""
    os.environ[VARIABLE] = "1"
    set_up_log()
