"""Seeded damage to valid input, for the tests of parsers. Hypothesis is slow to draw such data."""


def damaged_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.choice([0, 1, 1, 1, 4, len(data)])] = rng.randbytes(rng.choice([0, 1, 1, 1, 4]))
    return bytes(data)


def damaged_tree(rng, tree, replacements):
    """Returns a copy of nested lists and dictionaries in which one node is replaced."""
    if type(tree) not in (list, dict) or not tree or rng.random() < 0.1:
        return rng.choice(replacements)
    copy = tree.copy()
    key = rng.choice(list(tree) if type(tree) is dict else range(len(tree)))
    copy[key] = damaged_tree(rng, tree[key], replacements)
    return copy
