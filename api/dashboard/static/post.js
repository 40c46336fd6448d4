"use strict";

/** Resolves to the operator's answer: `success`, with a `message` or an `error`. */
async function post(url, body = {}) {
  const headers = {
    "Content-Type": "application/json",
    "X-Anarchy-CSRF": document.querySelector("meta[name=csrf-token]").content,
  };
  try {
    const response = await fetch(url, { method: "POST", headers, body: JSON.stringify(body) });
    return await response.json();
  } catch {
    return { success: false, error: "The operator did not answer." };
  }
}
