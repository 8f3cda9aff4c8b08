import { RetryableError } from "./api.js";
import { $, cloneTemplate } from "./dom.js";

const tasks = [];

// Dispatches "success" when any task completes, and "retry" when a Retry button is pressed.
export const taskEvents = new EventTarget();

// Clears each task whose result, complete or pending, was computed from `dependency`.
export function invalidateDependents(dependency) {
  for (const task of tasks) if (task.dependencies.has(dependency)) task.clear();
}

export function retryUnauthorizedTasks() {
  for (const task of tasks) if (task.error?.status === 401) task.retry();
}

// One asynchronous action of the page, with a status line in `container` for its progress, result or error.
// `onClear` removes its result from the page.
export class Task {
  dependencies = new Set();
  error = null;
  isRunning = false;
  #controller = new AbortController();
  #lastRun = null;
  #onClear;
  #status;
  #retryButton;

  constructor(container, onClear = () => {}) {
    const root = container.appendChild(cloneTemplate("#status-template"));
    [this.#status, this.#retryButton, this.#onClear] = [$("[role=status]", root), $("button", root), onClear];
    this.#retryButton.onclick = () => {
      this.retry();
      taskEvents.dispatchEvent(new Event("retry"));
    };
    tasks.push(this);
  }

  // Aborts the running action, which cancels its request on the server, and removes the status and the result.
  clear() {
    this.#controller.abort();
    this.dependencies.clear();
    [this.error, this.isRunning] = [null, false];
    this.#showStatus("");
    this.#onClear();
  }

  // Replaces the previous action with `action({ signal, addDependency, showProgress })`.
  // It may return a status text.
  async run(progressText, action) {
    this.clear();
    const { signal } = (this.#controller = new AbortController());
    const addDependency = (dependency) => signal.aborted || this.dependencies.add(dependency);
    const showProgress = (text) => signal.aborted || this.#showStatus(text);
    [this.#lastRun, this.isRunning] = [[progressText, action], true];
    showProgress(progressText);
    let statusText, error = null;
    try {
      statusText = await action({ signal, addDependency, showProgress });
    } catch (caught) {
      [statusText, error] = [caught.message, caught];
    }
    if (signal.aborted) return;
    [this.error, this.isRunning] = [error, false];
    this.#showStatus(statusText ?? "");
    if (!error) taskEvents.dispatchEvent(new Event("success"));
  }

  retry() {
    if (this.error instanceof RetryableError) this.run(...this.#lastRun);
  }

  #showStatus(textContent) {
    Object.assign(this.#status, { textContent, className: this.error ? "error" : "" });
    const canRetry = this.error instanceof RetryableError && this.error.status !== 401; // the key form retries a 401
    if (!canRetry && document.activeElement === this.#retryButton) this.#status.parentElement.focus();
    this.#retryButton.hidden = !canRetry;
  }
}
