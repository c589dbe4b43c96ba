// Elements, and numbers as people read them. A string only ever becomes a text node.

export const byId = (id) => document.getElementById(id);

// element("p.note", "text", child)
export function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = document.createElement(tag);
  if (classes.length) made.className = classes.join(" ");
  made.append(...children);
  return made;
}

export function button(label, onClick) {
  return Object.assign(element("button.small", label), { type: "button", onclick: onClick });
}

export function errorNote(error) {
  return Object.assign(element("p.error", error.message), { role: "alert" });
}

// Leaves the children that are as they should be, and with them the selection and the focus.
export function update(parent, children) {
  const old = [...parent.childNodes];
  children.forEach((child, i) => {
    if (!old[i]) parent.append(child);
    else if (!old[i].isEqualNode(child)) old[i].replaceWith(child);
  });
  old.slice(children.length).forEach((child) => child.remove());
}

export function formatBytes(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
