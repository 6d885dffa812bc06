"""How `ares learn` reduces what it has seen to the fewest grants."""

from ares_kernel.cli.learn.observation import Needs


def file(path, *access):
    return "files", {"path": path, "access": list(access)}


def needs_of(*grants):
    needs = Needs()
    for cell, (domain, grant) in enumerate(grants, 1):
        needs.add(domain, grant, f"{cell:02}")
    return needs


def test_a_folder_stands_for_many_files_and_for_all_that_was_made_in_it(work):
    many = [file(f"data/{number}*", "read") for number in range(9)]
    needs = needs_of(*many, file("out", "create"), file("out/a/b", "delete"), file("one/a", "read"))
    needs.merge_files(str(work))
    assert sorted(needs.grants(), key=lambda each: each[2]) == [
        (*file("data", "read"), "01"),
        (*file("out", "create", "delete"), "10"),
        (*file("one/a", "read"), "12"),
    ]


def test_trusted_code_is_granted_only_what_the_student_lacks():
    command = ("commands", {"run": "ls", "args": ["-l"]})
    student = needs_of(file("data", "read"), ("threads", {"class": "T", "count": 2}), ("imports", "a"), command)
    trusted = needs_of(
        file("data/a", "read", "delete"), ("threads", {"class": "T", "count": 3}), ("imports", "a"), command
    )
    trusted.subtract(student)
    assert list(trusted.grants()) == [(*file("data/a", "delete"), "01"), ("threads", {"class": "T", "count": 1}, "02")]
