// The class data, and the parts that several views of the report share.

const report = JSON.parse(byId("data").textContent);
const { columns, students, causes, texts } = report;
const causeById = new Map(causes.map((cause) => [cause.id, cause]));
const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
const maxPoints = report.maxPoints;
const hasSeveralNotebooks = new Set(columns.map((column) => column.notebook)).size > 1;
const SANDBOX_KINDS = ["PolicyViolation", "LimitExceeded", "CellTimeout", "CellCrashed", "GraderFault"];

for (const student of students) student.causes = [];
for (const cause of causes) {
  for (const [position] of cause.shares) students[position].causes.push(cause);
}

const cellName = ({ notebook, cell }) => (hasSeveralNotebooks ? `${cell} (${notebook})` : cell);
const fullName = (student) => (student.name ? `${student.name} (${student.id})` : student.id);
const hasManualGrade = (student) => student.squares.some((square) => square.manual != null);
const hasLowManualGrade = (student) => student.squares.some((square) => square.below);
const needsManualGrade = (student) => student.squares.some((square) => square.pending);

function track(tone, share) {
  return element("span", { className: `track ${tone}` }, element("i", { style: `width: ${100 * share}%` }));
}

function hasFullPoints(square, column) {
  if (column.max_points === 0) return square.outcome === "passed";
  return (square.points ?? 0) - (square.extra ?? 0) >= column.max_points;
}

// Each square has a symbol as well as a colour.
function lookOf(square, column) {
  if (square.points == null) return { tone: "open", sign: "–" };
  if (hasFullPoints(square, column)) return { tone: "passed", sign: square.extra ? "✓+" : "✓" };
  if (square.points > 0) return { tone: "partial", sign: number(square.points) };
  if (["blocked", "timed out", "crashed"].includes(square.outcome)) return { tone: "stopped", sign: "!" };
  return { tone: "failed", sign: "✗" };
}

function squareElement(tagName, square, column) {
  const { tone, sign } = lookOf(square, column);
  const classes = ["square", tone, square.manual != null && "manual", square.review && "review"];
  return element(tagName, { className: present(classes).join(" ") }, sign);
}

const outcomeOf = (square, column) => (column.by_hand ? "to be graded by hand" : square.outcome);

function tagsOf(student) {
  return element("span", { className: "tags" }, [
    student.review && tag("stopped", "needs review"),
    student.status !== "graded" && tag("open", student.status),
    needsManualGrade(student) && tag("partial", "pending"),
    student.tags.map((words) => tag("open", words)),
    student.adjustment !== 0 && tag("open", `adjusted by ${number(student.adjustment)}`),
    student.penalty > 0 && tag("partial", `late −${number(student.penalty)}`),
    hasLowManualGrade(student) && tag("failed", "manual below automatic"),
    student.digest && student.digest !== report.policy.digest && tag("open", "earlier policy"),
  ]);
}

// Shows the first `count` items, with a button that shows the rest.
function firstOf(items, count, draw) {
  const more = button("more", null, `Show ${items.length - count} more`);
  more.onclick = () => {
    const rest = items.slice(count).map(draw);
    more.replaceWith(...rest);
    rest[0].focus();
  };
  return [items.slice(0, count).map(draw), items.length > count && more];
}
