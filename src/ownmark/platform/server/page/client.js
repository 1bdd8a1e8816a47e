// Calls to the API. The token stays in this tab.

export class SignedOut extends Error {}

export function signIn(token) {
  sessionStorage.setItem("ownmark", token.trim().replace(/[^\x21-\x7e]/g, "?"));
}

export async function call(path, body) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("ownmark")}` };
  const answer = await fetch(`api/${path}`, { headers, body, method: body ? "POST" : "GET" })
    .catch(() => { throw new Error("The server cannot be reached. Is ownmark serve running?"); });
  if (answer.status === 401) throw new SignedOut("That is not this server's token.");
  if (!answer.ok) throw new Error((await answer.json().catch(() => ({}))).detail ?? answer.statusText);
  return answer;
}

export const get = async (path, body) => (await call(path, body)).json();

export async function runJob(kind, form, onProgress) {
  let job = await get(`${kind}?wait=0.7`, form);
  while (job.state === "queued" || job.state === "running") {
    onProgress(job);
    job = await get(`jobs/${job.id}?wait=0.7`);
  }
  if (job.state === "failed") throw new Error(job.reason);
  return job;
}

export async function download(path, name) {
  const href = URL.createObjectURL(await (await call(path)).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
