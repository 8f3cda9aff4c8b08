export const $ = (selector, root = document) => root.querySelector(selector);

// String children become text nodes, so they are never parsed as HTML.
export function createElement(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function cloneTemplate(selector) {
  return $(selector).content.firstElementChild.cloneNode(true);
}

export function onSubmit(form, listener) {
  form.onsubmit = (event) => {
    event.preventDefault();
    listener();
  };
}

// Makes `button` open the file `input`. `listener` receives the chosen file, also if it is the previous one.
export function onFileChosen(button, input, listener) {
  button.onclick = () => input.click();
  input.onchange = () => {
    const [file] = input.files;
    input.value = "";
    if (file) listener(file);
  };
}
