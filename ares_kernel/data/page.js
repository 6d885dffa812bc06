// Helpers for the report and for `ares review`. Text from users is only ever put into text nodes and attribute values.
"use strict";

const byId = (id) => document.getElementById(id);

// Flattens nested lists of children, and drops empty values.
const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);
const fill = (parent, ...children) => parent.replaceChildren(...present(children));

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...present(children));
  return made;
}

const button = (className, onclick, ...children) => element("button", { className, onclick }, children);
const small = (...children) => element("small", {}, children);
const tag = (tone, words) => element("span", { className: `tag ${tone}` }, words);
const number = (value) => String(Math.round(value * 100) / 100);
const counted = (count, thing) => `${number(count)} ${thing}${count === 1 ? "" : "s"}`;
const outOf = (points, most) => `${points == null ? "–" : number(points)} / ${number(most)}`;

// Jupyter serves files in a browser sandbox without storage. Preferences then last only until the page is closed.
function stored(key, value) {
  try {
    if (value !== undefined) localStorage.setItem(`ares-report-${key}`, value);
    return localStorage.getItem(`ares-report-${key}`);
  } catch (error) {
    console.debug("Preferences cannot be saved", error);
    return null;
  }
}

const root = document.documentElement;
root.dataset.theme = stored("theme") ?? "";
byId("theme").onclick = () => {
  const current = root.dataset.theme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  root.dataset.theme = current === "dark" ? "light" : "dark";
  stored("theme", root.dataset.theme);
};
