// Markdown to elements. markdown-it only parses: HTML in the text stays text, and an image becomes a link to it.
import { element } from "./dom.js";

const parser = window.markdownit({ html: false, breaks: true, linkify: true });
parser.linkify.set({ fuzzyLink: false, fuzzyEmail: false }); // "main.py" is a file
parser.validateLink = (url) => /^(https?:\/\/|mailto:)/i.test(url);

function link(href, ...children) {
  return Object.assign(element("a", ...children), { href, target: "_blank", rel: "noopener noreferrer" });
}

function container(token) {
  if (token.type === "link_open") return link(token.attrGet("href"));
  if (token.hidden) return element("span"); // the paragraph of a tight list's item
  const made = element(token.tag);
  if (token.attrGet("start")) made.start = token.attrGet("start");
  if (token.attrGet("style")) made.style.textAlign = token.attrGet("style").split(":")[1];
  return made;
}

function leaves(token) {
  switch (token.type) {
    case "inline":
      return nodes(token.children);
    case "code_inline":
      return [element("code", token.content)];
    case "code_block":
    case "fence":
      return [element("pre", element("code", token.content))];
    case "image":
      return [link(token.attrGet("src"), token.content || token.attrGet("src"))];
    case "softbreak":
    case "hardbreak":
    case "hr":
      return [element(token.tag)];
    default:
      return [token.content];
  }
}

function nodes(tokens) {
  const open = [document.createDocumentFragment()];
  for (const token of tokens) {
    if (token.nesting > 0) open.push(open.at(-1).appendChild(container(token)));
    else if (token.nesting < 0) open.pop();
    else leaves(token).forEach((leaf) => open.at(-1).append(leaf));
  }
  return [...open[0].childNodes];
}

export const renderMarkdown = (text) => nodes(parser.parse(text, {}));
