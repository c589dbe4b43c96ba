// Requests to the server. A failure is an Error with the server's own words.
import { byId } from "./dom.js";

let asking = null; // requests that are refused together share one dialog

function askForKey() {
  asking ??= new Promise((resolve) => {
    const dialog = byId("key-dialog");
    byId("key-refused").hidden = !sessionStorage.getItem("key");
    dialog.onclose = () => {
      sessionStorage.setItem("key", byId("key").validity.valid ? byId("key").value.trim() : "");
      byId("key").value = "";
      asking = null;
      resolve();
    };
    dialog.showModal();
  });
  return asking;
}

async function request(path, body, signal) {
  for (;;) {
    const key = sessionStorage.getItem("key");
    const response = await fetch(path, {
      method: body ? "POST" : "GET",
      headers: key ? { Authorization: `Bearer ${key}` } : {},
      body: body && JSON.stringify(body),
      signal,
    }).catch(unreachable);
    if (response.ok) return response;
    if (response.status !== 401) {
      const reply = await response.json().catch(() => ({}));
      throw new Error(reply.error ?? `The server answered with status ${response.status}.`);
    }
    if (key === sessionStorage.getItem("key")) await askForKey();
  }
}

function unreachable(error) {
  throw error.name === "AbortError" ? error : new Error("The server cannot be reached.");
}

export async function call(path, body) {
  return (await request(path, body)).json();
}

// Gives a stream's frames, up to the one for which `isLast` holds.
export async function* frames(path, body, signal, isLast) {
  const reader = (await request(path, body, signal)).body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read().catch(unreachable);
    if (done) throw new Error("The server broke off.");
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const frame of lines.map((line) => JSON.parse(line))) {
      if (frame.error) throw new Error(frame.error);
      yield frame;
      if (isLast(frame)) return;
    }
  }
}
