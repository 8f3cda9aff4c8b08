// The entry point: loads the sections, and connects to the server.
import { connection, fetchJson } from "./api.js";
import { refreshCatalog } from "./catalog.js";
import { $, onSubmit } from "./dom.js";
import "./generation.js";
import { showSupportedOptions } from "./options.js";
import "./speakers.js";
import { Task, retryUnauthorizedTasks, taskEvents } from "./task.js";

const connectionTask = new Task($("#connection-status"));

function connectToServer() {
  connectionTask.run("", async ({ signal }) => {
    try {
      const [settings] = await Promise.all([fetchJson("page/settings", { signal }), refreshCatalog()]);
      connection.maxBytes = settings.max_bytes;
      showSupportedOptions(settings);
    } catch (error) {
      if (error.status === 401 && !connection.apiKey) return; // the key form is the message
      throw error;
    }
    if ($("#auth").contains(document.activeElement)) $("#record").focus();
    $("#auth").hidden = true;
    retryUnauthorizedTasks();
  });
}

connection.onUnauthorized = () => {
  if (!$("#auth").hidden) return;
  $("#auth").hidden = false;
  $("#key").focus();
};

onSubmit($("#auth"), () => {
  connection.apiKey = $("#key").value.trim();
  connectToServer();
});

for (const type of ["retry", "success"]) {
  taskEvents.addEventListener(type, () => connectionTask.error?.status !== 401 && connectionTask.retry());
}
connectToServer();
