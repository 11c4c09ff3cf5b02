const get = (id) => document.getElementById(id);
const [title, notes, answer] = get("outcome").children;
let asking;

function make(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function call(path, body, signal) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${get("key").value}` };
  return fetch(path, body ? { method: "POST", headers, body: JSON.stringify(body), signal } : { headers });
}

// The server renders Markdown, with no HTML and no images. If it cannot, the text stays as it is.
async function show(element, text) {
  Object.assign(element, { textContent: text, className: "raw" });
  const response = await call("markdown", { text });
  if (response.ok) Object.assign(element, { innerHTML: (await response.json()).html, className: "" });
}

function facts(spent) {
  const tokens = spent.tokens ? `${spent.tokens.input} tokens in, ${spent.tokens.output} out` : "tokens unknown";
  const unknown = spent.cost_unknown ? ` and ${spent.cost_unknown} of unknown cost` : "";
  const cost = spent.cost === null ? "cost unknown" : `$${spent.cost.toFixed(4)}${unknown}`;
  return [spent.seconds === null ? "time unknown" : `${spent.seconds.toFixed(1)} s`, tokens, cost].join(" · ");
}

function addMember(member) {
  const card = make("article", "", "card"), body = make("div", "");
  card.append(make("h3", member.stand_in ?? member.participant), make("p", facts(member), "soft"));
  if (member.reason) card.append(make("p", `No answer: ${member.reason}. ${member.detail ?? ""}`, "notice"));
  get("members").append(card);
  return show(card.appendChild(body), member.text);
}

function headline(text, tone, lines = []) {
  Object.assign(get("outcome"), { hidden: false, className: `card outcome ${tone}` });
  title.textContent = text;
  notes.replaceChildren(...lines.map((line) => make("li", line)));
}

async function finish(fusion) {
  headline(fusion.fused ? "Fused answer" : "Not fused", fusion.fused ? "good" : "bad", fusion.notes);
  get("members").replaceChildren();
  await Promise.all([show(answer, fusion.answer ?? ""), ...fusion.members.map(addMember)]);
  get("state").textContent = fusion.cached ? "From the cache." : `${fusion.totals.calls} calls · ${facts(fusion.totals)}`;
}

async function* events(response) {
  if (!response.ok) return yield await response.json();
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let pending = "", part; !(part = await reader.read()).done; ) {
    const lines = (pending + part.value).split("\n");
    pending = lines.pop();
    for (const line of lines) if (line.startsWith("data: {")) yield JSON.parse(line.slice(6));
  }
}

async function ask() {
  const body = { prompt: get("question").value, panel: get("panel").value, stream: true };
  for await (const event of events(await call("fuse", body, asking.signal))) {
    if (event.result || event.fusion) return finish(event.result ?? event.fusion);
    if (event.error) throw new Error(event.error.message);
    if (event.member) addMember(event.member);
    if (event.text) {
      headline("The judge is writing", "mixed");
      answer.append(event.text);
    }
  }
  throw new Error("The connection was lost.");
}

function busy(is) {
  [get("ask").hidden, get("stop").hidden] = [is, !is];
  asking = is ? new AbortController() : null;
}

document.forms[0].onsubmit = (submission) => {
  submission.preventDefault();
  if (asking) return;
  busy(true);
  get("outcome").hidden = true;
  get("members").replaceChildren();
  Object.assign(answer, { textContent: "", className: "raw" });
  get("state").textContent = "Asking the members…";
  ask()
    .catch((error) => {
      headline("Not fused", "bad", [error.name === "AbortError" ? "You stopped it." : error.message]);
      get("state").textContent = "";
    })
    .finally(() => busy(false));
};
get("stop").onclick = () => asking.abort();
get("question").onkeydown = (key) => {
  if (key.key === "Enter" && (key.ctrlKey || key.metaKey)) document.forms[0].requestSubmit();
};

async function listPanels() {
  const response = await call("panels");
  if (response.status === 401) get("locked").hidden = false;
  get("state").textContent = response.ok ? "Ctrl+Enter also asks." : "Enter the key that the server was started with.";
  const options = (response.ok ? (await response.json()).panels : []).map((panel) => {
    const members = panel.members.map((member) => member.name).join(", ");
    const option = new Option(`${panel.name}: ${panel.usable ? members : "not usable here"}`, panel.name);
    return Object.assign(option, { disabled: !panel.usable });
  });
  get("panel").replaceChildren(...options.reverse()); // the operator's own come first
}
get("key").onchange = listPanels;
listPanels();
