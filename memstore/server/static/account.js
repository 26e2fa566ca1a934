// Signing in and out.

import { call, dropToken, keepToken, me } from "./api.js";
import { card, field, fill, go, h, problem } from "./dom.js";

/** A token replaces the saved one only if the server takes it. */
export async function takeToken(token) {
  await call("GET", "token", { token: token.trim() });
  keepToken(token.trim());
}

export function signIn(error) {
  const input = h("input", {
    type: "password",
    name: "token",
    required: true,
    autocomplete: "off",
    "data-focus": true,
  });
  const notice = h("div", error && problem(error));
  const onsubmit = (event) => {
    event.preventDefault();
    takeToken(input.value).then(
      () => go(),
      (error) => fill(notice, problem(error)),
    );
  };
  const content = card(
    "Sign in",
    h("p", "Paste a token, or make one with ", h("code", "memstore token create NAME --role reader"), "."),
    notice,
    h("form.controls", { onsubmit }, field("Token", input), h("button.primary", "Sign in")),
  );
  return { title: "Sign in", content, isSignIn: true };
}

export function drawAccount(isSignedIn) {
  const signOut = () => startAfresh(dropToken());
  fill(
    document.getElementById("account"),
    isSignedIn &&
      me.role && [
        h("span", { title: `The token ${me.name}` }, me.group ? `${me.role} in ${me.group}` : me.role),
        h("button", { type: "button", onclick: signOut }, "Sign out"),
      ],
  );
}

/** The next user gets nothing of the last one's: no query in the address, and no draft in memory. */
function startAfresh() {
  history.replaceState(null, "", "#/");
  location.reload();
}

addEventListener("pageshow", (event) => event.persisted && location.reload()); // Back can revive an earlier user's page
addEventListener("storage", startAfresh); // another tab has signed in or out
