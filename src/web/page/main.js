import { startAttachments } from "./attachments.js";
import { startChat } from "./chat.js";
import { byId } from "./dom.js";
import { startModels } from "./models.js";
import { startStatus } from "./status.js";

// A narrow window shows either the chat or the server.
function showServer(shown) {
  byId("show-server").setAttribute("aria-pressed", shown);
  document.body.classList.toggle("showing-server", shown);
}

byId("show-server").addEventListener("click", () => showServer(!document.body.classList.contains("showing-server")));
byId("new-chat").addEventListener("click", () => showServer(false));

startChat();
startAttachments();
startModels();
startStatus();
