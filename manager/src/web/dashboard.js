// The manager renders the overview, and has escaped every name in it.
async function refresh() {
  const answer = await fetch("overview").catch(() => null);
  const html = answer?.ok ? await answer.text().catch(() => null) : null;
  document.getElementById("lost").hidden = html !== null;
  if (html !== null && getSelection().isCollapsed) document.getElementById("overview").innerHTML = html;
  setTimeout(refresh, 1000);
}
refresh();
