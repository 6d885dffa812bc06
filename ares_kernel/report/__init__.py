"""The class report, grades.csv, and the files that each student receives."""
