// Makes an element look like a newer copy of itself, keeping the nodes that it can.
// So an update disturbs neither focus, selection and scrolling, nor what was typed or unfolded.
"use strict";

function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  morphAttributes(old, fresh);
  if (old.nodeName === "SELECT" && old === document.activeElement) return;
  morphChildren(old, fresh);
}

function morphAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}

function morphChildren(old, fresh) {
  const byId = new Map([...old.children].filter((child) => child.id).map((child) => [child.id, child]));
  let next = old.firstChild;
  for (const wanted of [...fresh.childNodes]) {
    const match = wanted.id ? byId.get(wanted.id) : next && !next.id ? next : null;
    const kept = match?.nodeName === wanted.nodeName ? match : null;
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? wanted, next);
    if (kept) morph(kept, wanted);
  }
  while (next) {
    const surplus = next;
    next = next.nextSibling;
    surplus.remove();
  }
}
