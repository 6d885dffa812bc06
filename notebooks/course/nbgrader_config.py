c = get_config()  # noqa: F821
c.CourseDirectory.course_id = "sample"

try:
    from ares_kernel.nbgrader import configure

    configure(c)
except Exception as error:
    raise SystemExit(f"Ares is not active: {error}") from error
