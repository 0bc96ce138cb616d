// Starts the page. The reader's choices are kept in the history entry, so Back and reload restore them.

// A phone also resizes when its address bar hides, which changes no width.
let fittedWidth = null;
function fitTables() {
  if (fittedWidth !== innerWidth) document.querySelectorAll(".wide table, .policies").forEach(fitTable);
  fittedWidth = innerWidth;
}
fitTables();
window.addEventListener("resize", fitTables);

const pageData = JSON.parse(document.getElementById("data").textContent);
const explorers = [...document.querySelectorAll(".explorer")].map((root, i) =>
  new Explorer(root, pageData.explorers[i], history.state?.[i], remember));
window.addEventListener("hashchange", remember);

function remember() {
  try {
    history.replaceState(explorers.map(({ state }) => state), "");
  } catch {
    // Browsers refuse very frequent calls. Back then restores a slightly earlier choice.
  }
}
