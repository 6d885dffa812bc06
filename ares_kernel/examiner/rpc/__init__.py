"""Remote calls between the examiner and the student's process."""
