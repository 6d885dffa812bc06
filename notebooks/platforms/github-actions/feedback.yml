# Save this as .github/workflows/feedback.yml in the assignment's template repository.
name: Feedback
on: [push, workflow_dispatch]
permissions:
  contents: read
jobs:
  feedback:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
        with: {path: student, persist-credentials: false}
      - uses: actions/checkout@v4
        with: {repository: YOUR-ORGANISATION/hw1-public-tests, path: grading, persist-credentials: false}
      - uses: actions/checkout@v4
        with: {repository: YOUR-ORGANISATION/ares-kernel, path: ares-kernel, persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - name: Install
        # Add the packages that the assignment needs to the end of this line.
        run: pip install "./ares-kernel[pytest]"
      - name: Grade
        run: |
          rm -rf student/.git grading/.git
          # Status 1 means that there are findings, such as a blocked action. The results are written all the same.
          ares grade --tests grading --submissions student --single --output output || [ $? -eq 1 ]
          python -c 'import json, sys; print(json.load(sys.stdin)["output"].splitlines()[0])' \
            < output/students/student/results.json >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        with: {name: feedback, path: output/students/student}
      - name: Check that all tests passed
        run: grep -q '<testsuites [^>]*failures="0" errors="0"' output/students/student/results.xml
