// Describes elements, and changes the document to match. Text only ever becomes a text node or an attribute's value.

const SVG = "http://www.w3.org/2000/svg";
const drawn = new WeakMap();

/**
 * `h("a.button", {href}, "text")`. Children may nest in arrays; `false`, `null` and `undefined` are left out.
 * `on...` are handlers, `style` is an object, and a `key` keeps an element as its siblings come and go.
 */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const props = rest[0]?.constructor === Object ? rest.shift() : {};
  const names = [...classes, props.class].filter(Boolean).join(" ");
  return new Description(tag || "div", { ...props, class: names || null }, flatten(rest));
}

class Description {
  constructor(tag, props, children) {
    Object.assign(this, { tag, props, children });
  }
}

function flatten(children) {
  const present = children.flat(Infinity).filter((child) => child != null && child !== false);
  return present.map((child) => (child instanceof Description ? child : String(child)));
}

/** Elements that stay are not replaced, so focus, selection and scrolling outlast an update. */
export function draw(parent, ...children) {
  patchChildren(parent, flatten(children));
}

function kind(child) {
  return typeof child === "string" ? "#text" : `${child.tag} ${child.props.key ?? ""}`;
}

function patchChildren(parent, children) {
  const spare = Map.groupBy([...parent.childNodes].reverse(), (node) => kind(drawn.get(node) ?? ""));
  const nodes = children.map((child) => spare.get(kind(child))?.pop() ?? create(parent, child));
  spare.forEach((left) => left.forEach((node) => node.remove()));
  let next = parent.firstChild;
  nodes.forEach((node, place) => {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    patch(node, children[place]);
  });
}

function create(parent, child) {
  if (typeof child === "string") return document.createTextNode("");
  const isSvg = child.tag === "svg" || parent.namespaceURI === SVG;
  return isSvg ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
}

function patch(node, child) {
  if (typeof child === "string") {
    if (node.data !== child) node.data = child;
    return;
  }
  const before = drawn.get(node)?.props ?? {};
  drawn.set(node, child);
  for (const name of Object.keys({ ...before, ...child.props })) {
    if (before[name] !== child.props[name]) set(node, name, child.props[name], before[name]);
  }
  patchChildren(node, child.children);
}

function set(node, name, value, before) {
  if (name === "key") return;
  if (name.startsWith("on")) node[name] = value || null;
  else if (name === "value") node.value = value ?? "";
  else if (name === "style") {
    for (const property of Object.keys({ ...before, ...value })) {
      if (before?.[property] !== value?.[property]) node.style.setProperty(property, value?.[property] ?? "");
    }
  } else if (value == null || value === false) node.removeAttribute(name);
  else node.setAttribute(name, value === true ? "" : value);
}
