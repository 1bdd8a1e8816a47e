// Pieces of the page. Strings only ever become text nodes, so no name can become markup.

const WORDS = { "no-match": "No match", pass: "May be promoted", unproven: "Not proven" };

export function el(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter((child) => child || child === 0));
  return made;
}

export function badge(state) {
  const words = WORDS[state] ?? state.charAt(0).toUpperCase() + state.slice(1);
  return el("span", { className: `badge ${state}` }, words);
}

export const outside = (href, text) => el("a", { href, target: "_blank", rel: "noopener" }, `${text} ↗`);

export function when(moment) {
  const date = new Date(moment);
  const text = date.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  return el("time", { dateTime: date.toISOString() }, text);
}

// Plain text, because a superscript would be copied as 1074.
export const chance = (log10p) => `once in 10^${Math.floor(-log10p)}`;

export function banner(state, headline, ...more) {
  return el("div", { className: `verdict ${state}` }, state && badge(state), el("h2", {}, headline), ...more);
}

export const card = (...children) => el("div", { className: "card" }, ...children);

export function table(rows, columns) {
  const headings = Object.keys(columns);
  const cell = (heading, row) => {
    const made = el("td", {}, el("div", {}, columns[heading](row)));
    made.dataset.label = heading;
    return made;
  };
  return el("table", {},
    el("thead", {}, el("tr", {}, headings.map((heading) => el("th", { scope: "col" }, heading)))),
    el("tbody", {}, rows.map((row) => el("tr", {}, headings.map((heading) => cell(heading, row))))));
}

// A report runs no script. Its own banner is hidden, since the page has just said the same.
export function report(html) {
  const frame = el("iframe", { title: "The report" });
  frame.sandbox = "allow-same-origin";
  frame.srcdoc = `${html}<style>header, .verdict { display: none } body { max-width: none; padding-top: 4px }</style>`;
  frame.onload = () => {
    const body = frame.contentDocument.body;
    new ResizeObserver(() => { frame.style.height = `${body.offsetHeight + 8}px`; }).observe(body);
  };
  return frame;
}
