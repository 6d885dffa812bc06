"""Code rules, such as "no sorted(), no loops, must recurse", which are checked against the code that actually ran.

Read the package in this order:

1. `names` defines what a rule can refer to, and `syntax` finds the constructs and names in a piece of code.
2. `host` and `authors` decide which code is the student's.
3. `tracing` checks a block, and `verdict` builds the error message.
4. `api` contains the functions that tests call. It also checks a variable, and serves the examiner in isolated mode.

A kernel imports only `host` until a test uses a rule.
"""
