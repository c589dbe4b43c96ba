// The live picture of the server: memory, the loaded models, the queue and the scheduler's decisions.
import { call } from "./api.js";
import { button, byId, count, element, formatBytes, update } from "./dom.js";
import { refreshModels } from "./models.js";

const POLL_MS = 1000;
const COLOURS = 6; // in style.css

const colours = new Map();

function coloured(selector, model) {
  if (!colours.has(model)) colours.set(model, colours.size % COLOURS);
  return element(`${selector}.colour-${colours.get(model)}`);
}

const clock = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23" });
const row = (...children) => element("div.row", ...children);
const named = (model) => element("span.name", coloured("span.swatch", model), model);

function deviceView({ name, kind, budget, limited_by, used, models }) {
  const bar = Object.assign(element("div.bar"), { ariaHidden: "true" });
  for (const model of models) {
    const segment = bar.appendChild(coloured("span", model.name));
    segment.style.width = `${(100 * model.held) / Math.max(budget, used, 1)}%`;
  }
  return element(
    "li",
    row(
      element("strong.name", kind === "cpu" ? "RAM" : name),
      element("span", `${formatBytes(used)} of ${formatBytes(budget)}`),
    ),
    bar,
    ...models.map((model) => row(named(model.name), element("span.detail", formatBytes(model.held)))),
    element("p.detail", limited_by && `Limited by ${limited_by}`),
  );
}

function modelView({ name, loading, context, running, waiting, on_disk, expires_at }) {
  const facts = [loading ? "loading" : running ? `${running} running` : "idle"];
  if (waiting) facts.push(`${waiting} waiting`);
  facts.push(`context of ${count(context, "token")}`);
  if (on_disk) facts.push(`${formatBytes(on_disk)} on disk`);
  if (expires_at && !running) facts.push(`until ${clock(expires_at)}`);
  const unload = button("Unload", () => call("api/generate", { model: name, keep_alive: 0 }).catch(showFault));
  unload.ariaLabel = `Unload ${name}`;
  return element("li", row(named(name), unload), element("p.detail", facts.join(" · ")));
}

// Requests that wait for the same thing share a line.
function queueViews(queue) {
  const groups = new Map();
  for (const { model, reason, waited_seconds } of queue) {
    const key = `${model}\n${reason}`;
    const { size = 0, longest = 0 } = groups.get(key) ?? {};
    groups.set(key, { model, reason, size: size + 1, longest: Math.max(longest, waited_seconds) });
  }
  return [...groups.values()].map(({ model, reason, size, longest }) =>
    element(
      "li",
      row(named(model), element("span.detail", `${count(size, "request")}, ${Math.round(longest)} s`)),
      element("p.detail", reason),
    ),
  );
}

function decisionView({ time, text }) {
  return element("li", element("time.detail", clock(time)), element("span", text));
}

function showFault(error) {
  byId("offline").textContent = error.message;
  byId("offline").hidden = false;
}

async function refreshStatus() {
  const { devices, models, queue, decisions } = await call("api/status");
  update(byId("devices"), devices.map(deviceView));
  update(byId("loaded"), models.map(modelView));
  update(byId("queue"), queueViews(queue));
  update(byId("decisions"), decisions.map(decisionView).reverse());
}

export async function startStatus() {
  let listed = false;
  window.addEventListener("focus", () => (listed = false)); // the user may have made a model meanwhile
  for (;;) {
    try {
      if (!listed) await refreshModels();
      listed = true;
      await refreshStatus();
      byId("offline").hidden = true;
    } catch (error) {
      showFault(error);
      listed = false;
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    await new Promise(requestAnimationFrame); // which a hidden tab does not get
  }
}
