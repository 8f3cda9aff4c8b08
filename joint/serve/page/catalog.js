// The server's voices and enrolled speakers. `catalog` dispatches "change" after each refresh.
import { fetchJson } from "./api.js";

export const catalog = Object.assign(new EventTarget(), { voices: [], speakers: [] });

// Keys for `invalidateDependents`: the set of enrolled speakers, and one named voice.
export const SPEAKERS_KEY = "speakers";
export const getVoiceKey = (name) => `voice:${name}`;

let requestCount = 0;

export async function refreshCatalog() {
  const requestIndex = ++requestCount;
  const [{ voices }, { speakers }] = await Promise.all([fetchJson("audio/voices"), fetchJson("speakers")]);
  if (requestIndex !== requestCount) return; // a later response is more recent
  Object.assign(catalog, { voices, speakers });
  catalog.dispatchEvent(new Event("change"));
}
