// File names, downloads and the clipboard.
import { createElement } from "./dom.js";

const MAX_NAME_PART_CHARACTERS = 40;
const DOWNLOAD_URL_LIFETIME_MS = 60_000;

export function getFileStem(name) {
  return name.replace(/(?<=.)\.[^.]*$/, "");
}

// Joins the leading words of each of `parts` with hyphens, which is a valid file name on every system.
export function createFileStem(...parts) {
  return parts.map((part) => {
    const characters = [...part.replace(/['’]/g, "").replace(/[^\p{L}\p{M}\p{N}_]+/gu, "-")];
    const prefix = characters.slice(0, MAX_NAME_PART_CHARACTERS).join("");
    const isTruncated = characters.length > MAX_NAME_PART_CHARACTERS;
    return (isTruncated ? prefix.replace(/(?<=.)-[^-]*$/, "") : prefix).replace(/^-|-$/g, "");
  }).filter(Boolean).join("-") || "audio";
}

export function downloadFile(file) {
  const href = URL.createObjectURL(file);
  createElement("a", { href, download: file.name }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_URL_LIFETIME_MS);
}

// Returns whether `text` was copied. `navigator.clipboard` exists only on localhost and over HTTPS.
export async function copyText(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text).then(() => true, () => false);
  document.oncopy = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  const isCopied = document.execCommand("copy");
  document.oncopy = null;
  return isCopied;
}
