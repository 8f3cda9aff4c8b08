import { catalog, getVoiceKey } from "./catalog.js";
import { $, cloneTemplate, createElement, onFileChosen } from "./dom.js";
import { getFileStem } from "./exports.js";
import { getRecording } from "./source.js";

const RECORDING_KEY = "recording", SAMPLE_KEY = "sample";

// Selects a built-in or enrolled voice, or clones the voice of the recording or of a sample file.
export class VoicePicker {
  #choices = new Map(); // by option value: the `label`, `description`, `group` and voice `name`
  #sample = null;
  #select;
  #description;

  constructor(container) {
    const root = container.appendChild(cloneTemplate("#voice-picker-template"));
    [this.#select, this.#description] = [$("select", root), $(".hint", root)];
    this.#select.id = `${container.closest("section").id}-voice`;
    this.#select.setAttribute("aria-describedby", (this.#description.id = `${this.#select.id}-description`));
    this.#select.onchange = () => this.#showDescription();
    onFileChosen($("button", root), $("input", root), (file) => {
      this.#sample = file;
      this.#renderOptions(SAMPLE_KEY);
    });
    catalog.addEventListener("change", () => this.#renderOptions(this.#select.value));
  }

  // Returns the request `fields` of the selected voice, and a `label` for file names, within a run of a `Task`.
  async getVoice(context) {
    const key = this.#select.value, name = this.#choices.get(key)?.name ?? "";
    if (key !== RECORDING_KEY && key !== SAMPLE_KEY) {
      context.addDependency(key);
      return { fields: name ? { voice: name } : {}, label: name }; // no option yet: the server's default
    }
    const sample = key === SAMPLE_KEY ? this.#sample : await getRecording(context);
    return { fields: { sample }, label: getFileStem(sample.name) };
  }

  #renderOptions(selectedKey) {
    const enrolledNames = new Set(catalog.speakers.map(({ name }) => name));
    this.#choices = new Map(catalog.voices.map(({ name, description }) => {
      const group = enrolledNames.has(name) ? "Enrolled" : "Built-in";
      return [getVoiceKey(name), { label: name, description, group, name }];
    }));
    const addClone = (key, label) =>
      this.#choices.set(key, { label, description: `cloned from ${label}`, group: "Cloned" });
    addClone(RECORDING_KEY, "the recording");
    if (this.#sample) addClone(SAMPLE_KEY, this.#sample.name);

    const groups = Map.groupBy(this.#choices, ([, { group }]) => group);
    this.#select.replaceChildren(...[...groups].map(([label, choices]) => createElement(
      "optgroup",
      { label },
      ...choices.map(([value, { label, description }]) =>
        createElement("option", { value, title: description }, label)),
    )));
    this.#select.value = this.#choices.has(selectedKey) ? selectedKey : this.#choices.keys().next().value;
    this.#showDescription();
  }

  #showDescription() {
    this.#description.textContent = this.#choices.get(this.#select.value).description;
  }
}
