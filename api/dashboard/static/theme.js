"use strict";

document.documentElement.dataset.theme = localStorage.getItem("anarchy-theme") ?? "";

document.addEventListener("click", (event) => {
  if (event.target.id !== "theme") return;
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (document.documentElement.dataset.theme || preferred) === "dark" ? "light" : "dark";
  // Back at the system's choice, follow the system again.
  document.documentElement.dataset.theme = next === preferred ? "" : next;
  localStorage.setItem("anarchy-theme", document.documentElement.dataset.theme);
});
