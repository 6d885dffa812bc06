// The panel that shows one student, test or cause. A view is a function that returns the panel's content.

const panel = byId("details");
const trail = [];
const title = (words) => element("h2", { id: "title", tabIndex: -1 }, words);
const notice = (tone, words) => element("p", { className: `notice ${tone}` }, words);
const block = (text) => element("pre", {}, text);
const actions = (...children) => element("div", { className: "actions" }, children);

function section(heading, ...children) {
  return present(children).length > 0 && [element("h3", {}, heading), children];
}

function drawView() {
  fill(byId("view"), trail.at(-1)());
  byId("back").hidden = trail.length < 2;
  panel.scrollTop = 0;
  byId("title").focus();
}

function openView(view) {
  if (!panel.open) {
    trail.length = 0;
    panel.showModal();
  }
  trail.push(view);
  drawView();
}

// Jupyter serves files under BASE/files/. If the page is opened from disk, the user must enter the address.
// JupyterLab's viewer shows a copy of the page, and gives the file's address as the base URI.
const ownServer = document.baseURI.match(/^(https?:\/\/.*?\/)files\//)?.[1];
const defaultServer = () => ownServer ?? "http://localhost:8888/";

function serverAddress() {
  const typed = byId("server").value.trim().replace(/[?#].*/, "").replace(/\/(lab|tree|formgrader)(\/.*)?$/, "");
  return /^https?:\/\/./.test(typed) ? typed.replace(/\/*$/, "/") : defaultServer();
}

// Under files/, Jupyter does not let a page open tabs or download files, so links open in the same tab.
const target = ownServer && window.top === window ? "_self" : "_blank";

function notebookAddress(file) {
  return ownServer ? new URL(file, document.baseURI).href.replace(`${ownServer}files/`, `${ownServer}lab/tree/`) : file;
}

// The Formgrader scrolls to the index once MathJax has loaded from the internet. The fragment works without it.
function placeOf(column) {
  return column?.input_index == null ? "" : `?index=${column.input_index}#${encodeURIComponent(column.cell)}`;
}

function linksOf(student, column) {
  const only = column?.notebook;
  if (report.toDo) {
    const href = `grade#${new URLSearchParams({ question: (column ?? columns[0]).key, student: student.id })}`;
    return element("a", { className: "action", href }, "Grade by hand");
  }
  const link = (href, words) => element("a", { className: "action", href, target, rel: "noreferrer" }, words);
  const draw = ([notebook, { file, formgrader }]) => {
    const which = hasSeveralNotebooks && !only ? `: ${notebook}` : "";
    const path = formgrader + placeOf(column);
    const grading = formgrader && link(serverAddress() + path, `Formgrader${which}`);
    if (grading) grading.dataset.path = path;
    return file && present([link(notebookAddress(file), `Graded notebook${which}`), grading]);
  };
  return student.links.filter(([notebook]) => !only || notebook === only).map(draw);
}

function command(words) {
  const text = block(words);
  const copy = button("", null, "Copy");
  copy.onclick = async () => {
    getSelection().selectAllChildren(text);
    try {
      await navigator.clipboard.writeText(words);
      copy.textContent = "Copied";
    } catch {
      copy.textContent = "Selected";
    }
  };
  return element("div", { className: "command" }, text, copy);
}

function gradeWords(square, column) {
  const automatic = square.auto == null ? "" : `, instead of the automatic ${number(square.auto)}`;
  return present([
    square.manual == null ? outcomeOf(square, column) : `manual grade ${number(square.manual)}${automatic}`,
    square.extra && `extra credit ${number(square.extra)}`,
  ]).join(", ");
}

function incidentLines(incidents) {
  return incidents.map((each) =>
    element("p", {}, each.cause, each.count > 1 && ` (${each.count} times)`, element("br"), [
      small(present([`in ${cellName(each)}`, each.place]).join(" · ")),
    ]),
  );
}

function studentView(student) {
  const testLine = (square, at) =>
    button("line result", () => openView(() => testView(student, at)), [
      squareElement("i", square, columns[at]),
      element("span", {}, cellName(columns[at]), [
        small(present([gradeWords(square, columns[at]), square.error]).join(" · ")),
      ]),
      element("span", {}, outOf(square.points, columns[at].max_points)),
    ]);
  const late = student.penalty > 0 && `: ${number(student.points)}, minus a late penalty of ${number(student.penalty)}`;
  return [
    title(fullName(student)),
    element("p", {}, element("b", {}, outOf(student.final, maxPoints)), " points", late),
    tagsOf(student),
    student.notes.map((note) => notice("partial", note)),
    actions(linksOf(student)),
    section("Tests", student.squares.map(testLine)),
    section("Causes, with the points lost by the whole class", student.causes.map(causeLine)),
    section("Blocked or stopped", incidentLines(student.incidents)),
  ];
}

function testView(student, at) {
  const square = student.squares[at];
  const column = columns[at];
  return [
    title(`${cellName(column)} · ${fullName(student)}`),
    element("p", {}, element("b", {}, outOf(square.points, column.max_points)), ` · ${gradeWords(square, column)}`),
    square.review && notice("stopped", `Needs review: Ares may have cost points here. Settle it in \`ares review\`.`),
    square.below && notice("partial", "The manual grade is below the automatic grade. Clear it to use the automatic grade."),
    square.error && notice("failed", square.error),
    actions(linksOf(student, column), button("", () => openView(() => studentView(student)), "All tests")),
    section("Comment", square.comment && block(texts[square.comment])),
    section("Cause", present((square.causes ?? []).map((id) => causeById.get(id))).map(causeLine)),
    (square.code ?? []).map(([cell, text]) => section(`The student's code in ${cell}`, block(texts[text]))),
    section("Traceback", square.traceback && block(texts[square.traceback])),
  ];
}

function causeView(cause) {
  const sharers = new Set(cause.shares.map(([position]) => students[position]));
  const sharerLine = ([position, lost]) => {
    const student = students[position];
    const hit = columns.map((_, at) => at).filter((at) => student.squares[at].causes?.includes(cause.id));
    const view = () => (hit.length ? testView(student, hit[0]) : studentView(student));
    return button("line result sharer", () => openView(view), [
      element("span", {}, fullName(student)),
      small(hit.map((at) => cellName(columns[at])).join(", ")),
      element("span", {}, costOf(lost)),
    ]);
  };
  const showInMatrix = () => {
    panel.close();
    showOnly({ chip: { label: `Cause ${cause.id}`, keeps: (student) => sharers.has(student) } });
  };
  return [
    title(cause.words),
    element("p", {}, element("b", {}, costOf(cause.lost)), [
      ` · ${sharers.size} of ${counted(students.length, "student")}`,
    ]),
    section("What to do", cause.remedy && notice("stopped", cause.remedy)),
    section("After a fix, preview the regrade and then run it", [
      command(`${cause.command} --dry-run`),
      command(cause.command),
    ]),
    section("Affected students", [
      actions(button("", showInMatrix, "Show them in the matrix")),
      firstOf([...cause.shares].sort((a, b) => b[1] - a[1]), 50, sharerLine),
    ]),
  ];
}

function startDetails() {
  byId("server").value = ownServer || stored("server") || defaultServer();
  byId("server").oninput = () => {
    stored("server", serverAddress());
    for (const link of panel.querySelectorAll("a[data-path]")) link.href = serverAddress() + link.dataset.path;
  };
  byId("close").onclick = () => panel.close();
  byId("back").onclick = () => {
    trail.pop();
    drawView();
  };
  panel.onmousedown = (event) => {
    if (event.target === panel && event.clientX < panel.getBoundingClientRect().left) panel.close();
  };
}
