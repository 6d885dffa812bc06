// The matrix of students and tests, with its search, filters, sorting and keyboard navigation.

const ROWS_AT_ONCE = 50;
const FILTERS = new Map([
  ["Everyone", () => true],
  ["Needs review", (student) => student.review],
  ["Lost points", (student) => (student.final ?? 0) < maxPoints],
  ["Full points", (student) => student.points != null && student.points >= maxPoints],
  ["Late penalty", (student) => student.penalty > 0],
  ["Late", (student) => student.tags.includes("late")],
  ["Draft", (student) => student.tags.includes("draft")],
  ["To grade by hand", needsManualGrade],
  ["Manual grade", hasManualGrade],
  ["Manual below automatic", hasLowManualGrade],
  ...Object.keys(report.statuses).map((status) => [`Status: ${status}`, (student) => student.status === status]),
]);
const HEADS = [
  { label: "Student", key: (student) => student.name || student.id },
  { label: "Points", key: (student) => student.final ?? -1 },
  { label: "Notes", className: "notes", key: (student) => -(2 * student.review + (student.status !== "graded")) },
  ...columns.map((column, at) => ({
    label: cellName(column),
    className: "test",
    key: (student) => student.squares[at].points ?? -1,
  })),
];
const matrix = byId("matrix");
const listing = { chip: null, head: HEADS[0], direction: 1, found: [] };
const collator = new Intl.Collator(undefined, { numeric: true });

// Removes accents and case, so that a search for "zoe" finds "Zoë".
const folded = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();

function searchTexts(student) {
  student.searchTexts ??= {
    name: folded(fullName(student)),
    all: folded(present([
      fullName(student),
      student.notes,
      student.causes.map((cause) => [cause.id, cause.words]),
      student.squares.map((square) => square.error),
    ]).join("\n")),
  };
  return student.searchTexts;
}

function compare(first, second) {
  const [a, b] = [first, second].map(listing.head.key);
  return listing.direction * (typeof a === "string" ? collator.compare(a, b) : a - b);
}

function drawRow(student) {
  const name = button("name", () => openView(() => studentView(student)), [
    student.name || student.id,
    student.name && small(` ${student.id}`),
  ]);
  name.tabIndex = -1;
  const squares = student.squares.map((square, at) => {
    const column = columns[at];
    const made = squareElement("button", square, column);
    made.tabIndex = -1;
    made.onclick = () => openView(() => testView(student, at));
    made.ariaLabel = `${cellName(column)}: ${outcomeOf(square, column)}, ${outOf(square.points, column.max_points)}`;
    made.title = present([made.ariaLabel, square.error]).join("\n");
    return element("td", { className: "test" }, made);
  });
  const total = element("td", { className: "total" }, outOf(student.final, maxPoints));
  return element("tr", {}, element("th", { scope: "row" }, name), total, element("td", {}, tagsOf(student)), squares);
}

function drawMoreRows() {
  const body = matrix.tBodies[0];
  body.append(...listing.found.slice(body.rows.length, body.rows.length + ROWS_AT_ONCE).map(drawRow));
  const left = listing.found.length - body.rows.length;
  byId("more").hidden = left === 0;
  byId("more").textContent = `Show ${Math.min(left, ROWS_AT_ONCE)} more of ${left}`;
}

function drawMatrix() {
  const words = folded(byId("search").value).split(/\s+/).filter(Boolean);
  const matches = (student, part) => words.every((word) => searchTexts(student)[part].includes(word));
  const found = students
    .filter(FILTERS.get(byId("filter").value))
    .filter((student) => (listing.chip?.keeps(student) ?? true) && matches(student, "all"))
    .sort(compare);
  // Matches in the name are listed before matches in an error.
  listing.found = found.sort((a, b) => matches(b, "name") - matches(a, "name"));
  byId("count").textContent = `${found.length} of ${students.length}`;
  byId("chip").hidden = !listing.chip;
  byId("chip").textContent = `${listing.chip?.label} ✕`;
  HEADS.forEach((head, at) => {
    const order = listing.direction > 0 ? "ascending" : "descending";
    matrix.tHead.rows[0].cells[at].ariaSort = head === listing.head ? order : null;
  });
  fill(matrix.tBodies[0]);
  matrix.parentElement.scrollTop = 0;
  drawMoreRows();
  matrix.querySelector("tbody button")?.setAttribute("tabindex", 0);
}

function showOnly({ filter = "Everyone", chip = null }) {
  byId("search").value = "";
  byId("filter").value = filter;
  listing.chip = chip;
  drawMatrix();
  byId("students").scrollIntoView();
  byId(chip ? "chip" : "filter").focus();
}

function sortBy(head) {
  listing.direction = head === listing.head ? -listing.direction : 1;
  listing.head = head;
  drawMatrix();
}

// All rows together are one tab stop. The arrow keys move the focus within them.
function moveFocus(event) {
  const row = event.target.closest("tr");
  const buttons = [...row.querySelectorAll("button")];
  const at = buttons.indexOf(event.target);
  if (event.key === "ArrowDown" && !row.nextElementSibling) drawMoreRows();
  const targets = {
    ArrowLeft: buttons[at - 1],
    ArrowRight: buttons[at + 1],
    ArrowUp: row.previousElementSibling?.querySelectorAll("button")[at] ?? byId("search"),
    ArrowDown: row.nextElementSibling?.querySelectorAll("button")[at],
    Home: buttons[0],
    End: buttons.at(-1),
  };
  if (!(event.key in targets) || event.altKey || event.metaKey) return;
  event.preventDefault();
  targets[event.key]?.focus();
}

function leaveSearch(event) {
  const first = matrix.querySelector("tbody button");
  if (!first || event.isComposing || !["Enter", "ArrowDown"].includes(event.key)) return;
  event.preventDefault();
  first.focus();
  if (event.key === "Enter") first.click();
}

function startMatrix() {
  const drawHead = (head) =>
    element("th", { scope: "col", className: head.className ?? "", title: head.label }, [
      button("", () => sortBy(head), head.label),
    ]);
  fill(matrix.tHead, element("tr", {}, HEADS.map(drawHead)));
  matrix.classList.toggle("many", sum(columns.map((column) => cellName(column).length + 2)) > 60);
  const drawOption = ([label, keeps]) =>
    element("option", { value: label }, `${label} (${students.filter(keeps).length})`);
  fill(byId("filter"), [...FILTERS].map(drawOption));
  byId("search").oninput = drawMatrix;
  byId("search").onkeydown = leaveSearch;
  byId("filter").onchange = drawMatrix;
  byId("chip").onclick = () => showOnly({});
  byId("more").onclick = drawMoreRows;
  matrix.tBodies[0].onkeydown = moveFocus;
  matrix.tBodies[0].addEventListener("focusin", (event) => {
    matrix.querySelector('tbody [tabindex="0"]').tabIndex = -1;
    event.target.tabIndex = 0;
  });
  drawMatrix();
}
