import { createElement } from "./dom.js";

const HIGHLIGHT_HOLD_SECONDS = 0.25; // how long a word stays highlighted after its end
const SEEK_OFFSET_SECONDS = 0.01; // browsers round `currentTime`, possibly to before the word
const MANUAL_SCROLL_PAUSE_MS = 4000; // how long a manual scroll suspends automatic scrolling

// Timed words in `container`. The word that `audio` is playing is highlighted and scrolled into view.
// A click or an arrow key seeks to a word.
export class TranscriptView {
  #container;
  #audio;
  #words = [];
  #currentIndex = -1;
  #soughtWord = null; // takes precedence while it plays, since words of two speakers can overlap
  #activeNode = null;
  #manualScrollTime = -Infinity;

  constructor(container, audio) {
    [this.#container, this.#audio] = [container, audio];
    container.onkeydown = (event) => this.#handleKey(event);
    for (const type of ["wheel", "touchmove", "pointerdown"]) {
      container.addEventListener(type, () => (this.#manualScrollTime = performance.now()), { passive: true });
    }
  }

  // Each of `turns` has a `speaker`, `words`, and their `text`, which has no spaces in some scripts.
  showTurns(turns) {
    [this.#words, this.#soughtWord] = [[], null];
    this.#container.replaceChildren(...turns.map((turn) => this.#renderTurn(turn)));
    this.#container.scrollTop = 0;
    this.updateHighlight();
  }

  updateHighlight() {
    const time = this.#audio.currentTime, sought = this.#soughtWord;
    if (sought && (time < sought.start || time > Math.max(sought.end, sought.start + 2 * SEEK_OFFSET_SECONDS))) {
      this.#soughtWord = null;
    }
    const word = this.#soughtWord ?? this.#words.reduce(
      (latest, word) => (word.start <= time && word.start >= (latest?.start ?? 0) ? word : latest),
      null,
    );
    this.#currentIndex = word?.index ?? -1;
    const node = word && time < word.end + HIGHLIGHT_HOLD_SECONDS ? word.node : null;
    if (node === this.#activeNode) return;
    this.#activeNode?.classList.remove("active");
    this.#activeNode = node;
    node?.classList.add("active");
    if (node && performance.now() - this.#manualScrollTime > MANUAL_SCROLL_PAUSE_MS) this.#scrollToNode(node);
  }

  #renderTurn({ speaker, text, words }) {
    const paragraph = createElement("p", { dir: "auto" });
    if (speaker) paragraph.append(createElement("b", { dir: "auto" }, `${speaker}:`), " ");
    let offset = 0;
    for (const { word, start, end, confidence } of words) {
      const index = this.#words.length;
      const title = `${start.toFixed(2)} s${confidence < 1 ? `, confidence ${confidence.toFixed(2)}` : ""}`;
      const node = createElement("span", { className: "word", title, onclick: () => this.#seekToWord(index) }, word);
      offset = Math.max(text.indexOf(word, offset), offset) + word.length;
      paragraph.append(node, text[offset] === " " ? " " : "");
      this.#words.push({ index, start, end, node });
    }
    return paragraph;
  }

  #handleKey(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const [index, lastIndex] = [this.#currentIndex, this.#words.length - 1];
    const step = this.#words[Math.max(index, 0)].node.matches(":dir(rtl)") ? -1 : 1;
    const targetIndex = { ArrowLeft: index - step, ArrowRight: index + step, Home: 0, End: lastIndex }[event.key];
    if (targetIndex === undefined && event.key !== " ") {
      this.#manualScrollTime = event.key === "Tab" ? this.#manualScrollTime : performance.now();
      return;
    }
    event.preventDefault();
    if (targetIndex !== undefined) this.#seekToWord(Math.min(Math.max(targetIndex, 0), lastIndex));
    else if (this.#audio.paused) this.#audio.play().catch(() => {}); // rejected if paused again at once
    else this.#audio.pause();
  }

  #seekToWord(index) {
    [this.#soughtWord, this.#manualScrollTime] = [this.#words[index], -Infinity];
    this.#audio.currentTime = this.#soughtWord.start + SEEK_OFFSET_SECONDS;
    this.updateHighlight();
  }

  // Scrolls the container alone: `scrollIntoView` would also scroll the page.
  #scrollToNode(node) {
    const box = this.#container.getBoundingClientRect(), { top, bottom } = node.getBoundingClientRect();
    if (top < box.top || bottom > box.bottom) this.#container.scrollTop += top - box.top - box.height / 4;
  }
}
