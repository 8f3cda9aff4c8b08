// Renders the JSON schemas of the server's OpenAPI document.
import { createElement } from "./dom.js";

export const openApi = await (await fetch("openapi.json")).json();

export function resolveSchema({ $ref, ...schema } = {}) {
  return { ...openApi.components.schemas[$ref?.split("/").pop()], ...schema };
}

// Returns the members of a union without `null`, or else the schema alone.
function listVariants(reference) {
  const schema = resolveSchema(reference), variants = schema.anyOf ?? schema.oneOf;
  return variants ? variants.flatMap(listVariants).filter(({ type }) => type !== "null") : [schema];
}

export function renderText(text = "") {
  return text.split("`").map((part, index) => (index % 2 ? createElement("code", {}, part) : part));
}

function formatType(reference) {
  const schema = resolveSchema(reference), variants = schema.anyOf ?? schema.oneOf;
  if (variants) return [...new Set(variants.map(formatType))].join(" | ");
  if (schema.items) return `list of ${formatType(schema.items)}`;
  if (schema.additionalProperties?.type) return `map of ${formatType(schema.additionalProperties)}`;
  if (schema.contentMediaType) return "file";
  const values = schema.enum ?? (schema.const === undefined ? null : [schema.const]);
  return values?.map((value) => JSON.stringify(value)).join(" | ") ?? schema.type ?? "any";
}

function listNestedObjects(reference) {
  return listVariants(reference).flatMap((schema) => {
    if (schema.items) return listNestedObjects(schema.items);
    return schema.properties ? [schema] : [];
  });
}

function formatConstraints(field, isRequired, isRequest) {
  if (!isRequest) return [];
  const [{ minimum, maximum }] = listVariants(field), hasDefault = ![undefined, null, ""].includes(field.default);
  return [
    minimum !== undefined && maximum !== undefined && `${minimum} to ${maximum}`,
    isRequired && "required",
    hasDefault && field.default.length !== 0 && `default ${JSON.stringify(field.default)}`,
  ].filter(Boolean);
}

// Returns a list of the fields of the object `schema`, with nested objects. A request also shows their constraints.
export function renderFields({ properties, required = [] }, isRequest = false) {
  return createElement("dl", {}, ...Object.entries(properties).map(([name, field]) => {
    const details = [formatType(field), ...formatConstraints(field, required.includes(name), isRequest)];
    const nestedObjects = listNestedObjects(field);
    return createElement(
      "div",
      {},
      createElement("dt", {}, createElement("code", {}, name)),
      createElement(
        "dd",
        {},
        createElement("p", { className: "hint" }, details.join(", ")),
        createElement("p", {}, ...renderText(field.description)),
      ),
      ...nestedObjects.map((object) => createElement(
        "dd",
        { className: "nested" },
        createElement("p", {}, ...renderText(nestedObjects.length > 1 ? object.description : "")),
        renderFields(object, isRequest),
      )),
    );
  }));
}
