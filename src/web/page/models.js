// Choosing a model, and pulling one.
import { call, frames } from "./api.js";
import { button, byId, element, errorNote, formatBytes, update } from "./dom.js";

// With `chooseNew`, a model that was not there before becomes the chosen one.
export async function refreshModels(chooseNew = false) {
  const { models } = await call("api/tags");
  const select = byId("model");
  const known = new Set([...select.options].map((option) => option.value));
  const added = chooseNew ? models.find(({ name }) => !known.has(name))?.name : null;
  const wanted = added ?? (select.value || localStorage.getItem("model"));
  const options = models.map(({ name, size }) => new Option(`${name} (${formatBytes(size)})`, name));
  update(select, options.length ? options : [new Option("No models", "")]);
  select.selectedIndex = Math.max(0, models.findIndex(({ name }) => name === wanted));
  byId("welcome").textContent = models.length
    ? "Ask anything. Enter sends, Shift+Enter starts a new line, and Esc stops."
    : "This server has no models yet. Pull one to start.";
}

async function pull(name) {
  const controller = new AbortController();
  const state = element("p.detail");
  const bar = Object.assign(element("progress"), { ariaLabel: `Pulling ${name}` });
  const close = button("Cancel", () => {
    controller.abort();
    row.remove();
  });
  const row = element("li", element("div.row", element("span.name", name), close), bar, state);
  byId("pulls").append(row);
  try {
    const progress = frames("api/pull", { model: name }, controller.signal, ({ status }) => status === "success");
    for await (const { status, completed = 0, total } of progress) {
      if (total) bar.value = completed / total;
      else bar.removeAttribute("value");
      state.textContent = total ? `${status}: ${formatBytes(completed)} of ${formatBytes(total)}` : status;
    }
    await refreshModels(true);
    state.textContent = "Ready";
  } catch (error) {
    state.replaceWith(errorNote(error));
  }
  bar.remove();
  close.textContent = "Dismiss";
}

export function startModels() {
  byId("model").addEventListener("change", ({ target }) => localStorage.setItem("model", target.value));
  byId("pull").addEventListener("submit", (event) => {
    event.preventDefault();
    // Model pages give a whole command to copy.
    const name = byId("pull-name").value.trim().replace(/^(ollama|snug)\s+(run|pull)\s+/, "");
    byId("pull-name").value = "";
    if (name) pull(name);
  });
}
