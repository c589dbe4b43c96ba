// The conversation.
import { frames } from "./api.js";
import { attachedImages, setAttached } from "./attachments.js";
import { button, byId, count, element, errorNote, update } from "./dom.js";
import { renderMarkdown } from "./markdown.js";

let messages = [];
let running = null; // the AbortController of the answer on its way

// Follows the answer, unless the reader has scrolled away from it.
function following(change) {
  const scroller = byId("scroller");
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 60;
  change();
  if (atEnd) scroller.scrollTop = scroller.scrollHeight;
}

class Answer {
  content = "";
  thinking = "";
  #thoughts = element("div");
  #reasoning = Object.assign(element("details", element("summary", "Reasoning"), this.#thoughts), { hidden: true });
  #body = Object.assign(element("div.markdown"), { dir: "auto" });
  #drawing = 0;
  view = Object.assign(element("article.answer", this.#reasoning, this.#body), { ariaBusy: "true" });

  add({ content = "", thinking = "" }) {
    this.content += content;
    this.thinking += thinking;
    this.#drawing ||= requestAnimationFrame(() => following(() => this.#draw()));
  }

  end(notes) {
    following(() => {
      this.#draw();
      this.view.ariaBusy = "false";
      this.view.append(...notes);
    });
  }

  #draw() {
    cancelAnimationFrame(this.#drawing);
    this.#drawing = 0;
    this.#reasoning.hidden = !this.thinking;
    update(this.#thoughts, [new Text(this.thinking.trim())]);
    update(this.#body, renderMarkdown(this.content));
  }
}

function footer(answer, ...facts) {
  const line = element("footer", element("span", facts.join(" · ")));
  if (navigator.clipboard && answer.content) {
    line.append(button("Copy", () => navigator.clipboard.writeText(answer.content)));
  }
  return line;
}

function closingNotes(answer, last) {
  const warnings = last.warnings ?? [];
  if (last.done_reason === "length") warnings.push("The answer was cut off at its limit of tokens.");
  const facts = [last.model, count(last.eval_count, "token")];
  if (last.eval_count > 1) facts.push(`${((1e9 * last.eval_count) / last.eval_duration).toFixed(1)} a second`);
  return [...warnings.map((text) => element("p.warning", text)), footer(answer, ...facts)];
}

function setRunning(controller) {
  running = controller;
  if (document.activeElement.matches("#send, #stop")) byId("prompt").focus();
  byId("send").hidden = controller !== null;
  byId("stop").hidden = controller === null;
}

async function ask(model, text, images) {
  const conversation = messages; // "New chat" starts another
  const question = { role: "user", content: text };
  if (images.length) question.images = images.map(({ data }) => data);
  const previews = images.length ? [element("div.images", ...images.map(({ preview }) => preview))] : [];
  const answer = new Answer();
  byId("turns").append(Object.assign(element("article.question", ...previews, text), { dir: "auto" }), answer.view);
  byId("scroller").scrollTop = byId("scroller").scrollHeight;
  setRunning(new AbortController());
  try {
    const body = { model, messages: [...conversation, question] };
    for await (const frame of frames("api/chat", body, running.signal, ({ done }) => done)) {
      answer.add(frame.message);
      if (frame.done) answer.end(closingNotes(answer, frame));
    }
  } catch (error) {
    answer.end([error.name === "AbortError" ? footer(answer, model, "stopped") : errorNote(error)]);
    // A question that got no answer is not part of the conversation, and comes back to be sent again.
    if (!answer.content && conversation === messages && !byId("prompt").value) {
      setPrompt(text);
      setAttached([...images, ...attachedImages()]);
    }
  }
  if (answer.content) conversation.push(question, { role: "assistant", content: answer.content });
  setRunning(null);
}

function setPrompt(text) {
  byId("prompt").value = text;
  fitPrompt();
}

function fitPrompt() {
  const prompt = byId("prompt");
  prompt.style.height = "auto";
  if (prompt.value) prompt.style.height = `${prompt.scrollHeight + 2}px`;
}

export function startChat() {
  const prompt = byId("prompt");
  byId("composer").addEventListener("submit", (event) => {
    event.preventDefault();
    const text = prompt.value.trim();
    const images = attachedImages();
    if (running || (!text && !images.length)) return;
    if (!byId("model").value) {
      if (!byId("server").offsetParent) byId("show-server").click();
      return byId("pull-name").focus();
    }
    setPrompt("");
    setAttached([]);
    ask(byId("model").value, text, images);
  });
  prompt.addEventListener("input", fitPrompt);
  prompt.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    byId("composer").requestSubmit();
  });
  byId("stop").addEventListener("click", () => running?.abort());
  document.addEventListener("keydown", (event) => event.key === "Escape" && !event.isComposing && running?.abort());
  byId("new-chat").addEventListener("click", () => {
    running?.abort();
    messages = [];
    byId("turns").replaceChildren();
    prompt.focus();
  });
}
