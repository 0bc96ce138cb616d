// Starts the page. The reader's choices are kept in the history entry, so Back and reload restore them.

const pageData = JSON.parse(document.getElementById("data").textContent);
const explorers = [...document.querySelectorAll(".explorer")].map((root, i) =>
  new Explorer(root, pageData.explorers[i], history.state?.[i], remember));
if (pageData.advice) showAdvice(document.querySelector(".advised"), pageData.advice);
window.addEventListener("hashchange", remember);

function remember() {
  try {
    history.replaceState(explorers.map(({ state }) => state), "");
  } catch {
    // Browsers refuse very frequent calls. Back then restores a slightly earlier choice.
  }
}
