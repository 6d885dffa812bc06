// Draws the page, and sets up the search shortcut.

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
