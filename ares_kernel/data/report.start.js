// Draws the page, and sets up the theme and the search shortcut.

const root = document.documentElement;
root.dataset.theme = stored("theme") ?? "";
byId("theme").onclick = () => {
  const current = root.dataset.theme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  root.dataset.theme = current === "dark" ? "light" : "dark";
  stored("theme", root.dataset.theme);
};

function findStudent() {
  panel.close();
  showOnly({});
  byId("search").focus();
}

byId("find").onclick = findStudent;
document.onkeydown = (event) => {
  if (event.key !== "/" || event.target.matches("input")) return;
  event.preventDefault();
  findStudent();
};

drawSummary();
drawDistribution();
drawRates();
drawCauses();
startMatrix();
startDetails();
