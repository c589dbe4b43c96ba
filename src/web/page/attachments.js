// The images that go with the next message: chosen, pasted or dropped.
import { button, byId, element, errorNote } from "./dom.js";

const previewHeight = 192;
let attached = []; // each has its `name`, its `data` in base64, and a `preview`

// Drawn, so that the page's policy need not allow images from anywhere but the server.
function previewOf(bitmap, name) {
  const scale = Math.min(1, previewHeight / bitmap.height, (4 * previewHeight) / bitmap.width);
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
  const canvas = Object.assign(element("canvas"), { width, height, role: "img", ariaLabel: name });
  canvas.getContext("2d").drawImage(bitmap, 0, 0, width, height);
  bitmap.close();
  return canvas;
}

function base64Of(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.slice(reader.result.indexOf(",") + 1));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

async function read(file) {
  const usable = byId("image-files").accept.split(",").includes(file.type);
  const bitmap = usable && (await createImageBitmap(file).catch(() => null));
  if (!bitmap) throw new Error(`${file.name} is not a JPEG, PNG or WebP image.`);
  return { name: file.name, preview: previewOf(bitmap, file.name), data: await base64Of(file) };
}

export function setAttached(images) {
  attached = images;
  const item = (image) => {
    const remove = button("×", () => setAttached(attached.filter((other) => other !== image)));
    return element("div", image.preview, Object.assign(remove, { ariaLabel: `Remove ${image.name}` }));
  };
  byId("attached").replaceChildren(...images.map(item));
}

export const attachedImages = () => attached;

async function attach(files) {
  const outcomes = await Promise.allSettled([...files].map(read));
  setAttached([...attached, ...outcomes.flatMap(({ value }) => value ?? [])]);
  byId("attached").append(...outcomes.flatMap(({ reason }) => (reason ? errorNote(reason) : [])));
  byId("prompt").focus();
}

export function startAttachments() {
  byId("attach").addEventListener("click", () => byId("image-files").click());
  byId("image-files").addEventListener("change", ({ target }) => {
    attach(target.files);
    target.value = "";
  });
  document.addEventListener("paste", (event) => {
    // An office program's text comes with a picture of itself.
    const { files, types } = event.clipboardData;
    if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
    event.preventDefault();
    attach(files);
  });
  document.addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
  document.addEventListener("drop", (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    attach(event.dataTransfer.files);
  });
}
