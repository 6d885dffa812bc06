// The top of the page: the summary, the distribution, the pass rates and the causes.

const scored = students.filter((student) => student.final != null);

function drawSummary() {
  const points = scored.map((student) => student.final).sort((a, b) => a - b);
  const middle = (points.length - 1) / 2;
  const median = points.length ? (points[Math.floor(middle)] + points[Math.ceil(middle)]) / 2 : null;
  const statuses = Object.entries(report.statuses).filter(([, count]) => count);
  const words = (label, value, detail) => [element("span", {}, label), element("b", {}, value), small(detail)];
  const tile = (...parts) => element("div", { className: "tile" }, words(...parts));
  const filterTile = (label, tone, detail) => {
    const count = students.filter(FILTERS.get(label)).length;
    return button(`tile ${count ? tone : ""}`, () => showOnly({ filter: label }), words(label, count, detail));
  };
  fill(byId("summary"), [
    tile("Submissions", students.length, statuses.map(([status, count]) => `${count} ${status}`).join(", ")),
    tile("Median", outOf(median, maxPoints), points.length ? `mean ${number(sum(points) / points.length)}` : ""),
    filterTile("Full points", "passed", "before late penalties"),
    filterTile("Needs review", "stopped", "Ares may have cost points"),
    students.some(needsManualGrade) && filterTile("To grade by hand", "partial", "their points are not final"),
    students.some(hasLowManualGrade) && filterTile("Manual below automatic", "failed", "the manual grade counts"),
  ]);
}

function drawDistribution() {
  const width = Math.max(1, Math.ceil(maxPoints / 10));
  const bins = Array.from({ length: Math.floor(maxPoints / width) + 1 }, () => new Set());
  for (const student of scored) bins[Math.min(bins.length - 1, Math.floor(student.final / width))].add(student);
  const tallest = Math.max(1, ...bins.map((bin) => bin.size));
  const draw = (bin, at) => {
    const from = at * width;
    const label = at === bins.length - 1 ? `${from} points or more` : `${from} to under ${from + width} points`;
    const bar = element("i", { style: `height: ${(8 * bin.size) / tallest}rem` });
    const choose = () => showOnly({ chip: { label, keeps: (student) => bin.has(student) } });
    const made = button("bin", choose, bin.size || "", bar, small(from));
    made.title = made.ariaLabel = `${label}: ${counted(bin.size, "student")}`;
    return made;
  };
  fill(byId("distribution"), bins.map(draw));
}

// A cell that is graded by hand has no pass rate, so its line shows how many submissions still wait.
function manualLine(column, at) {
  const waits = (student) => student.squares[at].points == null;
  const chip = { label: `To grade: ${cellName(column)}`, keeps: waits };
  return button("line", () => showOnly({ chip }), [
    element("span", {}, cellName(column)),
    small(`graded by hand, ${students.filter(waits).length} still to grade`),
    element("span", {}),
  ]);
}

function drawRates() {
  const draw = (column, at) => {
    if (column.by_hand) return manualLine(column, at);
    const graded = students.filter((student) => student.squares[at].points != null);
    const missed = new Set(graded.filter((student) => !hasFullPoints(student.squares[at], column)));
    const rate = graded.length ? 1 - missed.size / graded.length : 0;
    const chip = { label: `Missed ${cellName(column)}`, keeps: (student) => missed.has(student) };
    const made = button("line", () => showOnly({ chip }), [
      element("span", {}, cellName(column)),
      track(rate < 0.5 ? "failed" : "passed", rate),
      element("span", {}, graded.length ? `${Math.round(100 * rate)}%` : "–"),
    ]);
    made.title = `${graded.length - missed.size} of ${graded.length} graded submissions have full points`;
    return made;
  };
  fill(byId("rates"), columns.map(draw));
}

const costOf = (lost) => (lost > 0 ? `−${counted(lost, "point")}` : "no known cost");

function causeLine(cause) {
  const isSandbox = SANDBOX_KINDS.includes(cause.kind);
  return button("line cause", () => openView(() => causeView(cause)), [
    element("span", {}, cause.words, small(`${counted(cause.shares.length, "student")} · ${cause.id}`)),
    track(isSandbox ? "stopped" : "failed", cause.lost / (causes[0].lost || 1)),
    element(cause.lost > 0 ? "b" : "small", {}, costOf(cause.lost)),
  ]);
}

function drawCauses() {
  fill(byId("causes"), causes.length ? firstOf(causes, 6, causeLine) : small("No errors or violations were recorded."));
}
