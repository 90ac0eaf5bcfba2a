// The form for a token, which is traded for a session and not kept.

import { h } from "../dom.js";
import { sentence } from "../format.js";

export function login(refusal, enter) {
  const onsubmit = (event) => {
    event.preventDefault();
    const token = event.target.elements.token.value.trim();
    event.target.reset();
    // A header cannot hold every character, and the server says what is wrong with the rest.
    enter(token.replace(/[^!-~]/g, "?") || "?");
  };
  return h(
    "main.login",
    { key: "login" },
    h(
      "form.card",
      { onsubmit },
      h("h1.brand", h("img", { src: "/assets/icon.svg", alt: "" }), "Muster"),
      h("p", "Run ", h("code", "muster ui"), " to come here logged in, or paste a token."),
      refusal && h("p.notice.bad", { role: "alert", key: "refusal" }, sentence(refusal)),
      h(
        "label",
        "Token",
        h("input", { id: "token", type: "password", required: true, autofocus: true, autocomplete: "off" }),
      ),
      h("button.main", "Log in"),
    ),
  );
}
