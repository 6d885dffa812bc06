from ares_kernel.room import seccomp


def test_no_call_that_is_said_to_be_left_out_has_a_rule():
    left_out = {name for names in seccomp.LEFT_OUT.values() for name in names.split()}
    for abi in (1, 3, 6):
        for has_workers in (False, True):
            assert not left_out & {name for rule in seccomp.rules(abi, has_workers) for name in rule.names.split()}


def test_a_call_with_no_condition_has_one_rule():
    rules = list(seccomp.rules(6, has_workers=True))
    names = [name for rule in rules for name in rule.names.split()]
    assert all(names.count(name) == 1 for rule in rules if not rule.conditions for name in rule.names.split())
