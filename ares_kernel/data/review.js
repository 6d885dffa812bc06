// The page for grading by hand. A group is a list of students' states that all get the same mark.

const view = { question: null, group: null, member: 0, answer: {}, isWhole: false, isForAll: false };
const undoSteps = [];
const isAdjustment = () => view.question.key === "adjustment";
const isUnreadable = () => view.question.key === "unreadable";
const hidesNames = () => stored("names") === "hidden";
const current = () => view.group?.[view.member];
const isOpen = (group) => group.some((state) => state.isOpen);
const isShown = (state) => !byId("filter").value || state.tags.includes(byId("filter").value);
const shownGroups = () => view.question.groups.filter((group) => group.some(isShown));
const affected = () => (view.isForAll ? view.question.groups.flat() : view.group ?? []).filter(isShown);
const nameOf = (state, at) => (hidesNames() ? `Student ${at + 1}` : state.name || state.student);

async function ask(path, query, body) {
  const post = body && { method: "POST", body: JSON.stringify(body), headers: { "X-XSRFToken": byId("main").dataset.xsrf } };
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, post).catch(() => {
    throw new Error("The server does not answer, so this was not saved. Start `ares review` again.");
  });
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error), { isConflict: response.status === 409 });
  return answer;
}

function say(words) {
  byId("message").hidden = !words;
  byId("message").textContent = words;
}

// Actions run strictly in order, so that a quick typist's key never applies to another answer than it was meant for.
let queue = Promise.resolve();
let waiting = 0;

function act(action) {
  waiting += 1;
  byId("main").ariaBusy = true;
  queue = queue.then(async () => {
    try {
      say("");
      await action();
    } catch (error) {
      if (error.isConflict) await reload().catch(console.debug);
      say(error.message);
    }
    waiting -= 1;
    byId("main").ariaBusy = waiting > 0;
  });
}

async function load(question, student, alone) {
  view.question = await ask("question", { question, ...(alone && { student }) });
  view.isForAll = false;
  const own = view.question.groups.find((group) => group.some((state) => state.student === student));
  const groups = shownGroups();
  await show(own ?? groups.find(isOpen) ?? groups[0], own?.findIndex((state) => state.student === student));
}

const reload = () => load(view.question.key, current()?.student, view.group?.length === 1);

async function show(group, member) {
  Object.assign(view, { group, member: member ?? Math.max(0, group?.findIndex(isShown) ?? 0) });
  const query = { question: view.question.key, student: current()?.student, whole: view.isWhole ? "1" : "" };
  view.answer = group ? await ask("answer", query) : {};
  history.replaceState(null, "", `#${new URLSearchParams({ question: view.question.key })}`);
  drawAnswer();
  drawMark();
  scrollTo(0, 0);
}

// The server has sanitised these fragments, and the content security policy would not let them run.
const markup = (innerHTML) => element("div", { innerHTML: innerHTML ?? "" });

function drawFile(file, at) {
  const { notebooks } = view.answer;
  const href = `file?${new URLSearchParams({ student: current().student, name: file.name })}`;
  const choose = (notebook) => button("", () => act(() => regrade(file, notebook)), [
    notebooks.length > 1 ? `Grade this file as ${notebook}` : "Grade this file",
    notebooks.length === 1 && isUnreadable() && at < 9 && [" ", element("kbd", {}, at + 1)],
  ]);
  return element("details", { open: at < 3 }, element("summary", {}, file.name), [
    element("div", { className: "actions" }, [
      file.isNotebook && notebooks.map(choose),
      file.isFile && element("a", { className: "action", href }, "Download"),
    ]),
    markup(file.html),
  ]);
}

function drawAnswer() {
  const { notes = [], files = [], html, solution } = view.answer;
  const who = current() && [hidesNames() ? "Answer" : nameOf(current()), current().tags.map((words) => [" ", tag("open", words)])];
  fill(byId("who"), who ?? "There is nothing to show.");
  fill(byId("answer"), notes.map((note) => element("p", { className: "notice partial" }, note)), files.map(drawFile), markup(html));
  fill(byId("solution"), markup(solution));
  byId("beside").hidden = !solution;
}

function drawItem(item, at) {
  const toggle = button("", () => act(() => toggleItem(item)), at < 9 ? at + 1 : "✓");
  toggle.ariaPressed = Boolean(current()?.entered.items.includes(item.id));
  const points = element("input", { value: item.points, inputMode: "decimal", ariaLabel: "The item's points" });
  const comment = element("input", { value: item.comment, ariaLabel: "The item's comment" });
  const row = element("div", { className: "item" }, toggle, points, comment);
  const change = (changed) => {
    const items = new Map(view.question.rubric.items.map((each) => [each.id, each])).set(item.id, changed);
    return saveRubric({ items: present([...items.values()]) });
  };
  row.addEventListener("focusout", (event) => {
    const isChanged = points.value !== String(item.points) || comment.value !== item.comment;
    if (isChanged && ![points, comment].includes(event.relatedTarget)) act(() => change({ ...item, points: parsed(points.value) ?? 0, comment: comment.value }));
  });
  row.append(Object.assign(button("", () => act(() => change(null)), "✕"), { title: "Remove this item for everybody" }));
  return row;
}

function drawMark() {
  const { column, toDo, key, rubric } = view.question;
  const state = current();
  const groups = shownGroups();
  const entry = toDo.find((each) => each.key === key);
  entry.open = view.question.groups.flat().filter((each) => each.isOpen).length;
  const label = (each) => `${each.name}${each.open ? ` (${each.open} open)` : ""}`;
  fill(byId("questions"), toDo.map((each) => element("option", { value: each.key, selected: each === entry }, label(each))));
  fill(byId("position"), state && `${groups.indexOf(view.group) + 1} of ${groups.length} `, state?.isOpen && tag("partial", "open"));
  fill(byId("score"), column ? outOf(state?.points, column.max_points) : isAdjustment() && number(state?.points ?? 0));
  const count = affected().length;
  fill(byId("total"), count > 1 && `for ${count} students`, isAdjustment() && count === 1 && `total ${outOf(view.answer.total, view.answer.maximum)}`);
  const member = (each, at) => tag(each === state ? "stopped" : "open", nameOf(each, at));
  fill(byId("members"), view.group?.length > 1 && view.group.slice(0, 40).map(member));
  if (!document.activeElement.matches("#rubric input")) fill(byId("rubric"), rubric.items.map(drawItem));
  for (const [id, value] of [["points", state?.entered.points], ["comment", state?.entered.comment], ["maximum", rubric.max_points]]) {
    if (document.activeElement !== byId(id)) byId(id).value = value ?? "";
  }
  const offer = state?.isDisputed ? "Give the verdict run's" : "Accept";
  fill(byId("accept"), `${offer} ${counted(state?.offered ?? 0, "point")} `, element("kbd", {}, "a"));
  fill(byId("all"), `For all ${view.question.groups.flat().filter(isShown).length} shown `, element("kbd", {}, "g"));
  fill(byId("points-label"), column ? "Points" : isAdjustment() ? "Points to add, or to deduct with a minus" : "Points for the whole submission");
  fill(byId("comment-label"), isAdjustment() ? "Reason" : "Comment");
  const shown = {
    "maximum-field": column && (!column.has_maximum || rubric.max_points),
    add: column,
    full: column,
    accept: state?.isOpen && state.offered != null,
    all: isAdjustment(),
    other: view.group?.length > 1,
    split: view.group?.length > 1,
  };
  for (const [id, isThere] of Object.entries(shown)) byId(id).hidden = !isThere;
  for (const [id, isOn] of [["whole", view.isWhole], ["hide", hidesNames()], ["all", view.isForAll]]) byId(id).ariaPressed = isOn;
}

function parsed(text) {
  if (!text.trim()) return null;
  if (!/^\s*[-+]?(\d+[.,]?\d*|[.,]\d+)\s*$/.test(text)) throw new Error(`"${text}" is not a number, so it was not saved.`);
  return Number(text.replace(",", "."));
}

async function send(states, enteredFor) {
  const edits = states.map((state) => ({ student: state.student, question: state.question, seen: state.seen, entered: enteredFor(state) }));
  const saved = (await ask("answer", {}, edits)).states;
  drawStatus({ isWritten: false });
  return saved;
}

async function saveMark(change, states = affected()) {
  if (!states.length) return;
  const { key } = view.question;
  const before = states.map((state) => state.entered);
  const saved = await send(states, (state) => ({ ...state.entered, ...change(state) }));
  states.forEach((state, at) => Object.assign(state, saved[at]));
  undoSteps.push(async () => {
    await send(saved, (state) => before[saved.indexOf(state)]);
    await load(key, saved[0].student);
  });
  if (isAdjustment()) await show(view.group);
  drawMark();
}

// Unreadable work gets the same share of the points in each question.
async function saveShare(change) {
  const { questions } = view.answer;
  const most = questions.reduce((total, each) => total + each.max, 0);
  const { points, comment } = change();
  const share = (state) => (points == null ? null : (points / most) * state.max);
  await saveMark((state) => (comment === undefined ? { points: share(state) } : state === questions[0] && { comment }), questions);
  await reload();
}

async function saveRubric(change, isUndo) {
  const { key, rubric, seen } = view.question;
  await ask("question", {}, { question: key, seen, rubric: { ...rubric, ...change } });
  const student = current()?.student;
  await reload();
  const saved = view.question.seen;
  if (!isUndo) undoSteps.push(async () => {
    await load(key, student);
    view.question.seen = saved;
    await saveRubric(rubric, true);
  });
}

function toggleItem(item) {
  const isOn = current().entered.items.includes(item.id);
  return saveMark(({ entered }) => ({ points: null, items: [...entered.items.filter((id) => id !== item.id), ...(isOn ? [] : [item.id])] }));
}

async function regrade(file, notebook) {
  say("The file is being graded…");
  await ask("file", { student: current().student }, { file: file.name, notebook });
  await load(view.question.key);
  say("The file that you chose was graded.");  // the next student may have a file of the same name
}

async function nextOpen() {
  const groups = shownGroups();
  const at = groups.indexOf(view.group);
  const next = [...groups.slice(at + 1), ...groups.slice(0, at + 1)].find(isOpen);
  if (next) return show(next);
  await load("");
  if (!view.question.toDo.some((each) => each.open)) say("Everything is graded.");
}

const around = (list, item, step) => list.at((list.indexOf(item) + step) % list.length);
const stepQuestion = (step) => load(around(view.question.toDo.map((each) => each.key), view.question.key, step));
const KEYS = {
  j: () => show(around(shownGroups(), view.group, 1)),
  k: () => show(around(shownGroups(), view.group, -1)),
  n: nextOpen,
  "]": () => stepQuestion(1),
  "[": () => stepQuestion(-1),
  a: () => byId("accept").hidden || saveMark((state) => ({ points: state.offered })),
  f: () => view.question.column && saveMark(() => ({ points: view.question.column.max_points })),
  s: () => view.group && show(view.group, (view.member + 1) % view.group.length),
  u: () => (undoSteps.length ? undoSteps.pop()() : say("There is nothing to undo.")),
  g() {
    view.isForAll = isAdjustment() && !view.isForAll;
    drawMark();
  },
  h() {
    stored("names", hidesNames() ? "" : "hidden");
    drawAnswer();
    drawMark();
  },
  w() {
    view.isWhole = !view.isWhole;
    return show(view.group, view.member);
  },
  x() {
    if (!(view.group?.length > 1)) return;
    const { groups } = view.question;
    const alone = view.group.splice(view.member, 1);
    groups.splice(groups.indexOf(view.group), 0, alone);
    return show(alone);
  },
};
Object.assign(KEYS, { ArrowRight: KEYS.j, ArrowLeft: KEYS.k });

function numberKey(at) {
  const [file, item] = [view.answer.files?.[at], view.question.rubric.items[at]];
  if (isUnreadable()) return file?.isNotebook && view.answer.notebooks.length === 1 && regrade(file, view.answer.notebooks[0]);
  return item && current() && toggleItem(item);
}

// An item is saved when the focus leaves its row.
function newItem() {
  if (!view.question.column) return;
  const row = drawItem({ id: Date.now(), points: "", comment: "" }, view.question.rubric.items.length);
  byId("rubric").append(row);
  row.querySelector("input").focus();
}

function press(key) {
  const field = { p: "points", c: "comment", m: "maximum" }[key];
  if (field) byId(field).select();
  else if (key === "r") newItem();
  else if (KEYS[key]) act(KEYS[key]);
  else if (/^[1-9]$/.test(key)) act(() => numberKey(key - 1));
  else return false;
  return true;
}

document.onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (!event.target.matches("input, textarea, select")) {
    if (press(event.key)) event.preventDefault();
  } else if (event.key === "Escape" || (event.key === "Enter" && !event.shiftKey && !event.target.matches("select"))) {
    event.preventDefault();
    event.target.blur();
  }
};

function onEdit(id, change) {
  const field = byId(id);
  let isEdited = false;
  field.oninput = () => (isEdited = true);
  field.onblur = () => {
    const { value } = field;
    if (isEdited) act(() => change(value));
    isEdited = false;
  };
}

function drawStatus({ isWritten, output }) {
  const [summary, details] = byId("status").children;
  summary.textContent = isWritten ? "Saved. All files are up to date." : "Saved. The files are being updated.";
  if (output !== undefined) details.textContent = output;
}

const saveTyped = (change) => (isUnreadable() ? saveShare(change) : saveMark(change));
onEdit("points", (value) => saveTyped(() => ({ points: parsed(value) })));
onEdit("comment", (comment) => saveTyped(() => ({ comment })));
onEdit("maximum", (value) => saveRubric({ max_points: parsed(value) }));
for (const each of document.querySelectorAll("[data-key]")) each.onclick = () => press(each.dataset.key);
byId("questions").onchange = ({ target }) => {
  const { value } = target;
  target.blur();
  act(() => load(value));
};
byId("filter").onchange = ({ target }) => {
  target.blur();
  act(() => load(view.question.key));
};
onbeforeunload = (event) => {
  document.activeElement.blur();
  if (waiting) event.preventDefault();
};
setInterval(() => ask("status", {}).then(drawStatus, console.debug), 1000);
const start = new URLSearchParams(location.hash.slice(1));
act(() => load(start.get("question") ?? "", start.get("student"), start.has("student")));
