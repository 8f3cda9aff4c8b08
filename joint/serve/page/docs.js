// The API reference: a section for each route of the OpenAPI document, and an index of all sections.
import { openApi, renderFields, renderText, resolveSchema } from "./docs-schema.js";
import { $, createElement } from "./dom.js";

const renderParagraph = (text, className = "") => createElement("p", { className }, ...renderText(text));

// `content` maps media types to schemas. Those without fields, such as audio, are listed in one line.
function renderContent(content, isRequest) {
  const entries = Object.entries(content).map(([mediaType, { schema }]) => [mediaType, resolveSchema(schema)]);
  const { objects = [], others = [] } =
    Object.groupBy(entries, ([, schema]) => (schema.properties ? "objects" : "others"));
  return [
    ...objects.flatMap(([mediaType, schema]) =>
      [renderParagraph(mediaType, "hint"), renderParagraph(schema.description), renderFields(schema, isRequest)]),
    renderParagraph(others.map(([mediaType]) => `${objects.length ? "or " : ""}${mediaType}`).join(", "), "hint"),
  ];
}

function renderParameters(parameters) {
  const properties =
    Object.fromEntries(parameters.map(({ name, schema, description }) => [name, { ...schema, description }]));
  const required = parameters.filter(({ required }) => required).map(({ name }) => name);
  return [createElement("h3", {}, "Parameters"), renderFields({ properties, required }, true)];
}

function renderRoute(method, path, { operationId, description, parameters, requestBody, responses }) {
  const successes = Object.entries(responses).filter(([status]) => status < 400);
  return createElement(
    "section",
    { id: operationId },
    createElement("h2", {}, `${method.toUpperCase()} ${path}`),
    renderParagraph(description),
    ...(parameters ? renderParameters(parameters) : []),
    ...(requestBody ? [createElement("h3", {}, "Request"), ...renderContent(requestBody.content, true)] : []),
    ...successes.flatMap(([status, { content }]) => [
      createElement("h3", {}, `Response ${status}`),
      ...(content ? renderContent(content, false) : [renderParagraph("No content.", "hint")]),
    ]),
  );
}

$("main").prepend(...Object.entries(openApi.paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, operation]) => renderRoute(method, path, operation))));
for (const placeholder of document.querySelectorAll("[data-schema]")) {
  placeholder.replaceWith(renderFields(openApi.components.schemas[placeholder.dataset.schema]));
}
$("nav").append(...[...document.querySelectorAll("section")].map((section) =>
  createElement("a", { href: `#${section.id}` }, $("h2", section).textContent)));
document.getElementById(location.hash.slice(1))?.scrollIntoView(); // the section did not exist at load time
