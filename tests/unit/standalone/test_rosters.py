import pytest

from ares_kernel.lms.names import Person
from ares_kernel.lms.roster_formats import number_in
from ares_kernel.lms.rosters import Grade, is_roster, read_roster
from ares_kernel.util.errors import SetupError

# The places for the grades are {ann} and {bo}.
CANVAS = """\
Student,ID,SIS User ID,SIS Login ID,Section,HW 1 (8)
,,,,,Manual Posting
    Points Possible,,,,,10.00
"Lee, Ann",11,007,alee,A,{ann}
"O'Neil, Bo",12,008,boneil,A,{bo}
"""
EXPORT = """\
Student,ID,SIS User ID,SIS Login ID,Section,Quiz (7),HW 1 (8),Current Score
,,,,,,Manual Posting,
    Points Possible,,,,,5.00,10.00,(read only)
"Lee, Ann",11,007,alee,A,4.00,{ann},80.00
"O'Neil, Bo",12,008,boneil,A,,{bo},
"""
BLACKBOARD = """\
Last Name,First Name,Username,HW 1 [Total Pts: 10 Score] |77
Lee,Ann,alee,{ann}
O'Neil,Bo,boneil,{bo}
"""
BRIGHTSPACE = """\
OrgDefinedId,Last Name,First Name,HW 1 Points Grade <Numeric MaxPoints:10>,End-of-Line Indicator
#007,Lee,Ann,{ann},#
#008,O'Neil,Bo,{bo},#
"""
MOODLE = """\
\ufeffIdentifier,Full name,Email address,Status,Grade,Maximum Grade,Grade can be changed,\
Last modified (submission),Last modified (grade),Feedback comments
Participant 11,Ann Lee,ann@example.org,Submitted,{ann},10.00,Yes,"Monday, 5 May 2025, 9:00 AM",-,"one
two"
Participant 12,Bo O'Neil,bo@example.org,No submission,{bo},10.00,Yes,-,-,
"""
GERMAN = """\
ID;Vollständiger Name;Status;Bewertung;Bestwertung;Zuletzt geändert (Abgabe);Zuletzt geändert (Bewertung)\r
Teilnehmer/in11;Ann Lee;Abgegeben;{ann};10,00;-;-\r
Teilnehmer/in12;Bo O'Neil;Abgegeben;{bo};10,00;-;-\r
"""
FRENCH = GERMAN.replace("Bewertung", "Note").replace("Teilnehmer/in", "Participant")


@pytest.fixture
def upload(work):
    def written(sheet, *grades, column=None, assignment="hw1", ann="", bo="", scales=None):
        (work / "roster.csv").write_bytes(sheet.format(ann=ann, bo=bo).encode())
        roster = read_roster(work / "roster.csv", column, assignment)
        text, warnings = roster.filled(
            [Grade(name, Person(name, at, roster.platform), points, 10, given) for name, at, points, *given in grades],
            scales,
        )
        return text, "\n".join(warnings)

    return written


@pytest.mark.parametrize(("sheet", "grade"), [(CANVAS, "7.5"), (MOODLE, "7.5"), (GERMAN, "7,5"), (FRENCH, "7,5")])
def test_only_the_grades_change(upload, work, sheet, grade):
    assert upload(sheet, ("Bo ONeil", "12", 0), ("Ann Lee", "11", 7.5)) == (sheet.format(ann=grade, bo="0"), "")
    assert is_roster(work / "roster.csv")


def test_students_on_one_side_and_unjudged_work_are_listed_and_get_no_grade(upload):
    text, warnings = upload(CANVAS, ("leeann", "11", None), ("cy", "13", 5))
    assert text == CANVAS.format(ann="", bo="")
    for words in ("not in the roster: cy", "no submission: O'Neil, Bo", "graded by hand: leeann"):
        assert words in warnings


def test_only_a_grade_that_ares_gave_is_replaced(upload):
    text, warnings = upload(CANVAS, ("leeann", "11", 5, 2), ("oneilbo", "12", 5, 4), ann="3.00", bo="4.00")
    assert text == CANVAS.format(ann="3.00", bo="5") and "leeann (3.00, not 5)" in warnings
    assert upload(CANVAS, ("leeann", "11", None, 3), ann="3.00")[0] == CANVAS.format(ann="3.00", bo="")
    assert upload(CANVAS, ("leeann", "11", 5), ann="EX")[0] == CANVAS.format(ann="EX", bo="")


@pytest.mark.parametrize(("sheet", "name"), [(CANVAS, "ALee"), (MOODLE, "ann lee"), (MOODLE, "ann@example.org")])
def test_without_an_id_a_login_or_a_whole_name_matches(upload, sheet, name):
    assert upload(sheet, (name, "", 5), ("Bo", "", 6))[0] == sheet.format(ann="5", bo="")


def test_an_ambiguous_match_gets_no_grade(upload):
    twins = MOODLE.replace("Bo O'Neil", "Ann Lee")
    text, warnings = upload(twins, ("Ann Lee", "", 5))
    assert text == twins.format(ann="", bo="") and "match several rows" in warnings
    assert upload(twins, ("Ann Lee", "11", 5), ("Ann Lee", "12", 6))[0] == twins.format(ann="5", bo="6")
    text, warnings = upload(CANVAS, ("alee", "", 5), ("leeann", "11", 6))
    assert text == CANVAS.format(ann="", bo="") and "share one row" in warnings


@pytest.mark.parametrize("group", ["Team A", "Robots", "1"])
def test_a_moodle_groups_id_is_not_taken_for_a_students(upload, group):
    text, warnings = upload(MOODLE, (group, "12", 5))
    assert text == MOODLE.format(ann="", bo="") and "as a group would" in warnings


def test_anonymous_moodle_submissions_match(upload):
    sheet = GERMAN.replace("Vollständiger Name;", "").replace("Ann Lee;", "").replace("Bo O'Neil;", "")
    assert upload(sheet, ("Teilnehmerin", "11", 5))[0] == sheet.format(ann="5", bo="")


def test_an_ambiguous_column_must_be_named(upload):
    with pytest.raises(SetupError, match=r'--column with one of these: "Quiz \(7\)", "HW 1 \(8\)"'):
        upload(EXPORT, assignment="hw")
    with pytest.raises(SetupError, match="no column for grades"):
        upload(EXPORT, column="Current Score")


def test_other_assignments_are_left_out(upload):
    assert upload(EXPORT, ("leeann", "11", 5))[0] == CANVAS.format(ann="5", bo="")


def test_another_maximum_needs_a_decision(upload):
    grade = ("oneilbo", "12", 2)
    text, warnings = upload(EXPORT, grade, column="quiz")
    assert text is None
    assert "--scale or --no-scale" in warnings
    assert upload(EXPORT, grade, column="quiz", scales=True)[0].endswith("boneil,A,1\n")
    assert upload(EXPORT, grade, column="quiz", scales=False)[0].endswith("boneil,A,2\n")


@pytest.mark.parametrize(("sheet", "student"), [(BLACKBOARD, ("alee", "alee")), (BRIGHTSPACE, ("Ann Lee", ""))])
def test_blackboard_and_brightspace(upload, sheet, student):
    assert upload(sheet, (*student, 5))[0] == sheet.format(ann="5", bo="")


def test_a_groups_grade_goes_to_its_members_and_not_to_the_student_with_its_id(upload):
    sheet = MOODLE.replace("Status,", "Status,Group,").replace("Submitted,", "Submitted,Team O'Neil,")
    sheet = sheet.replace("No submission,", "No submission,Team 2,")
    assert upload(sheet, ("Team O'Neil", "12", 5))[0] == sheet.format(ann="5", bo="")


def test_the_only_assignment_is_named_if_its_title_differs(upload):
    sheet = CANVAS
    text, warnings = upload(sheet, ("leeann", "11", 5), assignment="hw2")
    assert text == sheet.format(ann="5", bo="") and 'the grades are in "HW 1 (8)"' in warnings


def test_a_table_of_data_is_no_roster_but_a_sheet_with_wide_brackets_is(work):
    (work / "data.csv").write_text("name,grade,most\nrun 1,2,3\n")
    (work / "wide.csv").write_text(FRENCH.format(ann="", bo="").translate({40: 0xFF08, 41: 0xFF09}))
    assert not is_roster(work / "data.csv") and is_roster(work / "wide.csv")


def test_a_students_text_never_becomes_a_formula(upload):
    text, warnings = upload(MOODLE.replace("No submission", "=1+1"), scales=False)
    assert ",'=1+1," in text and ",-,-," in text and "formula" in warnings


@pytest.mark.parametrize("data", [b"", b"name,x,y\nann,2,3\n", b"\xff\xfeI\0D\0", b"PK\3\4\0\0"])
def test_another_file_is_refused(work, data):
    (work / "data.csv").write_bytes(data)
    assert not is_roster(work / "data.csv")
    with pytest.raises(SetupError, match=r"data\.csv: it "):
        read_roster(work / "data.csv", None, "hw1")


def test_a_moodle_scale_is_refused(upload):
    with pytest.raises(SetupError, match="grade type"):
        upload(MOODLE.replace("10.00", "Fail Pass"))


def test_a_number_may_have_any_white_space_around_it():
    assert number_in("\x1d 7,5\u00a0") == 7.5
