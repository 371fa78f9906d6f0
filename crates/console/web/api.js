// Requests to the JSON API.

const TOKEN = "fishweir-token";

export class Unauthorized extends Error {}

/** The request is wrong in itself, so sending it again would not help. */
export class Refused extends Error {}

export function hasToken() {
  return sessionStorage.getItem(TOKEN) !== null;
}

/** @param {string} text A token, or the link that holds one. */
export function setToken(text) {
  const token = text.trim().replace(/^(https?:\S*)?#token=/, "");
  // A header's value is a string of bytes.
  sessionStorage.setItem(TOKEN, String.fromCharCode(...new TextEncoder().encode(token)));
}

/**
 * @param {string} path
 * @param {RequestInit} request
 */
async function send(path, request) {
  const headers = new Headers(request.headers);
  if (hasToken()) headers.set("Authorization", `Bearer ${sessionStorage.getItem(TOKEN)}`);
  const reply = await fetch(path, { ...request, headers, signal: AbortSignal.timeout(20_000) }).catch(() => {
    throw new Error(`The console does not answer, so ${request.method ? "the change may or may not have been made" : "what you see may be out of date"}.`);
  });
  if (reply.status === 401) throw new Unauthorized("The token is not right.");
  const body = await reply.json();
  if (!reply.ok) throw reply.status === 400 ? new Refused(body.error) : new Error(body.error);
  return body;
}

/**
 * @param {string} path
 * @param {Record<string, string>} [parameters]
 */
export function get(path, parameters = {}) {
  return send(`${path}?${new URLSearchParams(parameters)}`, {});
}

/**
 * @param {string} path
 * @param {object} body
 */
export function post(path, body) {
  return send(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
}
