// A study's agents at one preference. They were asked about a fixed set, so the nearest stands in.

function showAgents(root, data, weights, spans) {
  const { preferences, best, agents } = data.scored;
  const nearest = nearestBy([...preferences.keys()], (index) => preferences[index], weights, spans);
  const cells = (returns) => returns.map((value) => number(value, 4));
  const rows = agents.map((agent) => {
    const [loss, low, high] = agent.losses[nearest].map((value) => number(value, 3));
    const swatch = element("span", { className: "swatch", ariaHidden: "true" }, agent.glyph);
    swatch.style.color = agent.colour;
    const interval = low === high ? "" : small(`${low} to ${high}`);
    return tableRow([[swatch, agent.name], [loss, interval], ...cells(agent.returns[agent.played[nearest]])]);
  });
  const optimum = data.returns[bestPolicy(data, preferences[nearest]).policy];
  rows.push(tableRow([best, "0", ...cells(optimum)], "muted"));
  const scored = preferences[nearest].map((weight) => number(weight, 3)).join(", ");
  root.querySelector("h4").textContent = `Each agent at the nearest scored preference, (${scored})`;
  root.querySelector("table").replaceChildren(tableHead(["Agent", "Loss", ...data.objectives]), element("tbody", {}, ...rows));
}
