import re

from ares_kernel.guard.hooks import wrapped_functions


def test_the_inventory_names_real_functions():
    of_other_pythons = "nt:|start_joinable_thread|start_new_thread|allthreads|_cffi_backend|subprocess:_fork|pidfd"
    assert not [name for name, found in wrapped_functions().items() if not (found or re.search(of_other_pythons, name))]
