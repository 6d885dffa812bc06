"""The referee of contest.ipynb."""

import random
from pathlib import Path

from ares_kernel import CellTimeout, callback, time_limit

LOG = Path("contest.log")
SECONDS_A_MOVE = 0.5
_move = {"number": 0, "questions": 0}


def _log(line):
    with LOG.open("a") as file:
        file.write(line + "\n")


@callback
def is_above(n):
    """Whether the number is greater than n. Each question counts against the player."""
    _move["questions"] += 1
    _log(f"  is it above {n:.0f}?")
    return _move["number"] > float(n)


def _take_turn(player):
    """Why the player forfeits, or None."""
    _move.update(number=random.randint(1, 100), questions=0)
    try:
        with time_limit(SECONDS_A_MOVE):
            guess = player()
    except CellTimeout:
        return "too slow"
    except Exception as error:
        return type(error).__name__
    return None if type(guess) is int and guess == _move["number"] else "wrong number"


def play(players, rounds):
    """The number of questions that each player has needed, without those that forfeit."""
    LOG.write_text("")
    scores = dict.fromkeys(players, 0)
    for _ in range(rounds):
        for player in list(scores):
            if fault := _take_turn(player):
                _log(f"{player.__name__} forfeits: {fault}")
                del scores[player]
            else:
                _log(f"{player.__name__} finds it with {_move['questions']} questions")
                scores[player] += _move["questions"]
    return {player.__name__: score for player, score in scores.items()}


def read_log():
    """Without the single questions."""
    return "".join(line for line in LOG.read_text().splitlines(keepends=True) if not line.startswith(" "))
