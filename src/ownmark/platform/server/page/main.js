import { SignedOut, call, download, get, runJob, signIn } from "./client.js";
import { badge, banner, card, chance, el, outside, report, table, when } from "./parts.js";

const LIMIT = 100;
const $ = (selector) => document.querySelector(selector);
const latest = new WeakMap();
let status;

// Fills a section's outcome. An answer that a later request has overtaken is dropped.
async function fill(section, make) {
  const place = $(`#${section} .outcome`), ticket = {};
  const show = (...parts) => latest.get(place) === ticket && place.replaceChildren(...parts);
  latest.set(place, ticket);
  try {
    show(await make(show));
  } catch (error) {
    const signedOut = error instanceof SignedOut && section !== "sign-in";
    show(card(banner("error", signedOut ? "Nothing was done, as you were signed out. Try again." : error.message)));
    if (signedOut) reveal("sign-in");
  }
}

// Says why input was not taken, and leaves any result or running job as it is.
function refuse(text) {
  $("#refusal").replaceChildren(text ? card(banner("error", text)) : "");
  if (text) $("#refusal").scrollIntoView({ block: "nearest" });
}

function button(text, action, className = "") {
  const onclick = async () => {
    made.disabled = true;
    await action(made).catch((error) => made.after(el("small", { role: "alert" }, error.message)));
    made.disabled = false;
  };
  const made = el("button", { type: "button", className, onclick }, text);
  return made;
}

function working(show, doing) {
  const update = (job) => {
    const { label, done, total } = job?.progress ?? {};
    const headline = job?.state === "queued" ? "Waiting for its turn…" : `${label || doing}…`;
    const bar = el("progress", { ariaLabel: doing, ...(total ? { max: total, value: done } : {}) });
    show(card(banner("", headline, bar)));
  };
  update();
  return update;
}

function filled(form) {
  const data = new FormData();
  for (const [name, value] of new FormData(form)) if (value.name ?? value) data.append(name, value);
  return data;
}

const hints = (notes) => notes.map((note) => el("p", { className: "hint" }, note));
const recipientsOf = (copies) => copies.map((copy) => copy.recipient).join(", ");

const MATCH_COLUMNS = {
  Recipient: (match) => [el("b", {}, match.recipient),
    match.via.length > 0 && el("small", {}, `Made from the copy of ${recipientsOf(match.via)}`),
    match.derived.length > 0 && el("small", {}, `Later copied for ${recipientsOf(match.derived)}`)],
  Asset: (match) => [match.name, el("small", {}, match.source)],
  Part: (match) => [match.part, match.share !== null && el("small", {}, `${Math.round(100 * match.share)}% is the marked content`)],
  "By chance": (match) => `less than ${chance(match.log10_p)}`,
};

async function findingCard(finding, makeEvidence, notes = []) {
  const id = finding.run_id;
  const [[row], html] = await Promise.all([
    get(`findings?q=${id}&limit=1`), call(`findings/${id}/report`).then((answer) => answer.text()),
  ]);
  const actions = el("div", { className: "actions" },
    row?.evidence && button("Download evidence", () => download(`findings/${id}/evidence`, "evidence.zip"), "primary"),
    !row?.evidence && finding.matches.length > 0 && makeEvidence && button("Make evidence", makeEvidence, "primary"),
    button("Download report", () => download(`findings/${id}/report`, "report.html")),
    row && Object.assign(outside(row.mlflow, "Run in MLflow"), { className: "button" }),
    finding.evidence && el("small", {}, finding.evidence.note),
    !row?.evidence && finding.matches.length > 0 && makeEvidence &&
      el("small", {}, "Evidence is a signed file that an outsider can check. It reveals this copy's key."));
  const matches = finding.matches.length > 0 && table(finding.matches, MATCH_COLUMNS);
  return card(banner(finding.verdict, finding.headline, hints(notes), actions), matches, report(html));
}

function verify(form) {
  return fill("verify", async (show) => {
    const job = await runJob("verify", form, working(show, "Testing it against the ledger"));
    const again = async () => {
      form.set("evidence", "true");
      await verify(form);
    };
    return findingCard({ ...job.results[0], headline: job.headline }, again, job.notes);
  });
}

function mark(form) {
  const { message, password } = $("#mark form").elements;
  if (form.has("message")) form.set("scheme", "rdwt");
  return fill("mark", async (show) => {
    if (!form.get("to_list").trim()) throw new Error("Name at least one recipient.");
    const job = await runJob("mark", form, working(show, "Marking"));
    // They were meant for these copies alone.
    for (const field of [message, password]) if (field.value === form.get(field.name)) field.value = "";
    const save = (file, name) => () =>
      download(`jobs/${job.id}/files/${file.split("/").map(encodeURIComponent).join("/")}`, name);
    const all = job.files.includes("copies.zip") && button("Download all", save("copies.zip", "copies.zip"), "primary");
    const rows = table(job.results, {
      Recipient: (copy) => copy.recipient,
      Copy: (copy) => (copy.copy ? el("code", {}, copy.copy) : [badge("refused"), el("small", {}, copy.reason)]),
      File: (copy) => copy.copy && button("Download", save(copy.output, copy.output.split("/").slice(1).join("-"))),
    });
    showOwner();
    const notes = hints([...(form.has("message") ? [`Each carries the message “${form.get("message")}”.`] : []), ...job.notes]);
    return card(banner("", job.headline, notes, el("div", { className: "actions" }, all)), rows);
  });
}

const LISTS = {
  copies: ["copies", "No copy has been issued yet.", {
    Recipient: (copy) => el("b", {}, copy.recipient),
    Asset: (copy) => [copy.name, el("small", {}, copy.source)],
    Scheme: (copy) => copy.scheme,
    Copy: (copy) => el("code", {}, copy.copy),
    Issued: (copy) => when(copy.issued),
  }],
  findings: ["findings", "Nothing has been verified yet.", {
    Suspect: (row) => el("a", { href: `#finding/${row.run_id}` }, row.suspect || row.run_id),
    Verdict: (row) => badge(row.verdict),
    Recipient: (row) => row.recipient && [el("b", {}, row.recipient), !row.recipient.includes(", ") &&
      el("small", {}, `${row.name}; by chance, less than ${chance(row.log10_p)}`)],
    Verified: (row) => when(row.time),
    Run: (row) => outside(row.mlflow, "MLflow"),
  }],
  models: ["versions", "No model is registered yet.", {
    Version: (row) => [el("b", {}, `${row.name} ${row.version}`),
      el("small", {}, [...row.aliases.map((alias) => `@${alias}`), row.stage !== "None" && row.stage].filter(Boolean).join(" "))],
    Gate: gateState,
    Uploaded: (row) => when(row.time),
    Files: (row) => button("Check now", async (pressed) => {
      const decision = await get(`gate?${new URLSearchParams({ name: row.name, version: row.version })}`);
      const cell = pressed.closest("tr").querySelector("[data-label=Gate]");
      cell.replaceChildren(el("div", {}, gateState({ ...row, ...decision })));
    }),
    Registry: (row) => outside(row.mlflow, "MLflow"),
  }],
};

function gateState(row) {
  const finding = row.run_id && el("a", { href: `#finding/${row.run_id}` }, "Finding");
  return [badge(row.state), el("small", {}, `${row.reason} `, finding), row.marked && el("small", {}, `Marking: ${row.marked}`)];
}

function list(section) {
  const [path, none, columns] = LISTS[section], words = $(`#${section} input`).value;
  return fill(section, async () => {
    const rows = await get(`${path}?limit=${LIMIT}&q=${encodeURIComponent(words)}`);
    if (!rows.length) return el("p", { className: "empty" }, words ? "Nothing fits that search." : none);
    const more = rows.length === LIMIT && el("p", { className: "hint" }, `The newest ${LIMIT}. Search for others.`);
    return card(table(rows, columns), more);
  });
}

function reveal(name, focus = true) {
  refuse();
  for (const section of document.querySelectorAll("section")) section.hidden = section.id !== name;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash.startsWith(`#${name}`) ? "page" : null;
  $("nav").hidden = name === "sign-in";
  document.title = `${$(`#${name} h1`).textContent} · Ownmark`;
  if (focus) $(`#${name} h1`).focus();
}

async function showOwner() {
  status = await get("status");
  $("#mlflow").href = status.mlflow;
  $("footer").textContent = status.owner ? `Owner's key ${status.owner}` : "The first marking makes this vault's key.";
}

async function route() {
  if (location.hash.startsWith("#token=")) {
    signIn(location.hash.slice(7));
    history.replaceState(null, "", "#verify");
  }
  if (!status) await showOwner().catch(() => {});
  if (!status) return reveal("sign-in");
  const [asked, id] = location.hash.slice(1).split("/");
  const name = ["mark", "finding", ...Object.keys(LISTS)].includes(asked) ? asked : "verify";
  reveal(name);
  if (name in LISTS) await list(name);
  if (name === "finding") await fill(name, async () => findingCard(await get(`findings/${encodeURIComponent(id)}`)));
}

function submitted(section, action) {
  $(`#${section} form`).addEventListener("submit", (event) => {
    event.preventDefault();
    refuse();
    action(filled(event.target));
  });
}

// One job at a time in each section, as a second would take the first one's result off the page.
const running = new Set();
const BUSY = "The last file is still being worked on, so this one was not taken. Give it again when that is done.";

function alone(section, job) {
  return async (form) => {
    if (running.has(section)) return refuse(BUSY);
    running.add(section);
    await job(form);
    running.delete(section);
  };
}

submitted("mark", alone("mark", mark));
submitted("verify", alone("verify", verify));
submitted("sign-in", (form) => fill("sign-in", async () => {
  signIn(form.get("token"));
  await showOwner();
  await route();
  return "";
}));

for (const zone of document.querySelectorAll(".drop")) {
  const input = zone.querySelector("input"), label = zone.querySelector("b"), prompt = label.textContent;
  const uri = input.form.elements.uri;
  input.addEventListener("change", () => {
    label.textContent = input.files[0]?.name ?? prompt;
    if (!uri || !input.files.length) return;
    uri.value = "";
    input.form.requestSubmit();
  });
  if (!uri) continue;
  const forget = () => {
    input.value = "";
    label.textContent = prompt;
  };
  uri.addEventListener("input", forget);
  input.addEventListener("click", forget); // Otherwise, choosing the same file again would do nothing.
}

// A panel stays open while anything is typed in it, so that nothing is sent unseen.
for (const panel of document.querySelectorAll("details")) {
  const typed = () => [...panel.querySelectorAll("input")].some((input) => input.value);
  panel.open = typed();
  panel.querySelector("summary").addEventListener("click", (event) => {
    if (!panel.open || !typed()) return;
    event.preventDefault();
    refuse("That panel stays open while something is typed in it, as it is sent with the file.");
  });
}

// A file may be dropped or pasted anywhere on a section that takes one.
function take(event, { files, items }) {
  const input = $("section:not([hidden]) .drop input");
  event.preventDefault();
  if (!input) return refuse("Nothing was taken. Files go on Verify or on Mark.");
  if (!files.length) return refuse("That is not a file, so nothing was taken. Save it, and drop the file.");
  if (files.length > 1 || [...items].some((item) => item.webkitGetAsEntry()?.isDirectory)) {
    const what = files.length > 1 ? `${files.length} files` : "a folder";
    return refuse(`That is ${what}, and nothing was taken. This page takes one file at a time. The ownmark command takes many.`);
  }
  refuse();
  input.files = files;
  input.dispatchEvent(new Event("change"));
}

const isTextForField = (event, { files }) => !files.length && event.target.matches("textarea, input:not([type=file])");
const highlight = (on) => $("section:not([hidden]) .drop")?.classList.toggle("over", on);
addEventListener("dragover", (event) => { event.preventDefault(); highlight(true); });
addEventListener("dragleave", () => highlight(false));
addEventListener("drop", (event) => {
  highlight(false);
  if (!isTextForField(event, event.dataTransfer)) take(event, event.dataTransfer);
});
addEventListener("paste", (event) => {
  // A spreadsheet's cells are copied both as text and as a picture.
  const cells = event.target.matches("textarea") && event.clipboardData.getData("text/plain");
  if (!cells && !isTextForField(event, event.clipboardData)) take(event, event.clipboardData);
});

for (const section of Object.keys(LISTS)) {
  let pause;
  $(`#${section} input`).addEventListener("input", () => {
    clearTimeout(pause);
    pause = setTimeout(() => list(section), 200);
  });
}

addEventListener("hashchange", route);
route();
