// A study's agents at one preference. `index` is its place among those that were scored.

function showAgents(root, data, index) {
  const { preferences, best, agents } = data.scored;
  const cells = (returns) => returns.map((value) => number(value, 4));
  const rows = agents.map((agent) => {
    const [loss, low, high] = agent.losses[index].map((value) => number(value, 3));
    const swatch = element("span", { className: "swatch", ariaHidden: "true" }, agent.glyph);
    swatch.style.color = agent.colour;
    const interval = low === high ? "" : small(`${low} to ${high}`);
    return tableRow([[swatch, agent.name], [loss, interval], ...cells(agent.returns[agent.played[index]])]);
  });
  const optimum = data.returns[bestRows(data, preferences[index])[0]];
  rows.push(tableRow([best, "0", ...cells(optimum)], "muted"));
  root.querySelector("h4").textContent = "Each agent at these weights";
  root.querySelector("table").replaceChildren(tableHead(["Agent", "Loss", ...data.objectives]), element("tbody", {}, ...rows));
}
