// Requests to the server. A failure is an `Error` whose message names the cause.

const RETRYABLE_STATUSES = new Set([401, 408, 429]); // and 5xx

// `onUnauthorized` is called on each 401 response. `maxBytes` is the server's upload limit.
export const connection = { apiKey: "", maxBytes: Infinity, onUnauthorized() {} };

// A failure that may not recur with the same input. `status` is the HTTP status code, if there was a response.
export class RetryableError extends Error {
  constructor(message, status = null) {
    super(message);
    this.status = status;
  }
}

function throwNetworkError(error) {
  if (error.name === "AbortError") throw error;
  throw new RetryableError(`No connection to the server at ${location.host}. Check that "joint serve" is running.`);
}

async function sendRequest(path, options) {
  const { apiKey } = connection, isValidHeader = /^[ -~]*$/.test(apiKey); // fetch throws on most other characters
  const headers = isValidHeader ? { authorization: `Bearer ${apiKey}` } : {};
  const response = await fetch(`v1/${path}`, { headers, ...options }).catch(throwNetworkError);
  const { ok, status, statusText } = response;
  if (ok) return response;
  if (status === 401) {
    if (apiKey !== connection.apiKey) return sendRequest(path, options);
    connection.onUnauthorized();
    throw new RetryableError(apiKey ? "The API key is wrong." : "Enter the API key first.", status);
  }
  const body = await response.json().catch(() => null); // a proxy's error page is not JSON
  const message = body?.error?.message ?? `The server responded with HTTP ${status} ${statusText}`.trim();
  throw status >= 500 || RETRYABLE_STATUSES.has(status) ? new RetryableError(message, status) : new Error(message);
}

export async function fetchJson(path, options) {
  return (await sendRequest(path, options)).json().catch(throwNetworkError);
}

export async function fetchBlob(path, options) {
  return (await sendRequest(path, options)).blob().catch(throwNetworkError);
}

// Throws if `file` cannot be uploaded. `fetch` would report either cause as a network failure.
export async function checkUpload(file) {
  if (file.size > connection.maxBytes) {
    throw new Error(`${file.name} is larger than the server's limit of ${connection.maxBytes / 1e6} MB.`);
  }
  await file.slice(0, 1).arrayBuffer().catch(() => {
    throw new Error(`${file.name} cannot be read: it is a directory, or it changed after it was chosen.`);
  });
}

// Returns the `fetch` options that post `fields` as a multipart form. Empty fields are omitted.
export async function createFormRequest(fields, signal) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) {
    if (value instanceof File) await checkUpload(value);
    if (value !== "") body.append(name, value);
  }
  return { method: "POST", body, signal };
}

// Posts the form `fields` to a route that sends events, and returns its last one: `{ turns, files, warnings }`.
// `onEvent` receives the earlier ones.
export async function fetchTranscript(path, fields, signal, onEvent) {
  const response = await sendRequest(path, await createFormRequest(fields, signal));
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let partialLine = ""; ;) {
    const { value, done } = await reader.read().catch(throwNetworkError);
    if (done) throw new RetryableError("The server closed the connection before the response was complete.");
    const lines = (partialLine + value).split("\n");
    partialLine = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      const event = JSON.parse(line.slice("data: ".length));
      if (event.type === "done") return event;
      if (event.type !== "error") onEvent(event);
      else throw new (event.error.type === "invalid_request_error" ? Error : RetryableError)(event.error.message);
    }
  }
}

// Opens the live transcription WebSocket with the query `parameters`. Empty parameters are omitted.
export function openLiveSocket(parameters) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value !== ""));
  const encodedKey = encodeURIComponent(connection.apiKey).replaceAll("(", "%28").replaceAll(")", "%29");
  const url = new URL(`v1/audio/live?${query}`, location.href.replace("http", "ws"));
  return new WebSocket(url, ["joint", `key.${encodedKey}`]);
}
